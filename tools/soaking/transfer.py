"""Two containers, between which numbered messages and atomics go, with every byte checked."""

from __future__ import annotations

import subprocess
import threading
from contextlib import suppress
from pathlib import Path

from tools.harness.cluster import ClusterHost
from tools.harness.host import RunError, wait_until


class End:
    """A role of tests/programs/peer."""

    def __init__(self, host: ClusterHost, name: str, process: subprocess.Popen[str]) -> None:
        self.host = host  # where it is now
        self.name = name
        self.process = process
        self.lines: list[str] = []
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self) -> None:
        assert self.process.stdout
        for line in self.process.stdout:
            self.lines.append(line.strip())

    def say(self, line: str) -> None:
        assert self.process.stdin
        with suppress(BrokenPipeError):
            print(line, file=self.process.stdin, flush=True)

    def await_line(self, start: str, after: int = 0) -> str:
        def found() -> list[str]:
            return [line for line in self.lines[after:] if line.startswith(start)]

        wait_until(lambda: found() or not self._reader.is_alive(), f"{start!r} from {self.name}")
        if not found():
            raise RunError(f"{self.name} has ended: {self.lines[-5:]}")
        return found()[0]

    def await_end(self) -> dict[str, int]:
        """Returns its report, if it has made one."""
        assert self.process.stdin
        with suppress(BrokenPipeError):
            self.process.stdin.close()
        wait_until(lambda: not self._reader.is_alive(), f"{self.name} to end")
        self.process.wait()
        if wrong := [line for line in self.lines if line.startswith("WRONG")]:
            raise RunError(f"{self.name} got wrong bytes: {wrong[:5]}")
        words = (w for line in self.lines if line.startswith("status=") for w in line.split())
        return {name: int(value) for name, value in (word.split("=") for word in words)}


class Transfer:
    def __init__(self, peer: Path, hosts: list[ClusterHost], tenant: str, number: int) -> None:
        self.tenant = tenant
        # Few, so that each address is soon another container's.
        self.addresses = [f"10.77.{number % 16}.{last}" for last in (1, 2)]
        self.ends = []
        for host, role, ip in zip(hosts, ["count-out", "count-in"], self.addresses, strict=True):
            name = f"{role}-{number}"
            process = host.start([peer, role, number], ip=ip, tenant=tenant, name=name)
            self.ends.append(End(host, name, process))
        self.sender, self.receiver = self.ends
        self.messages = 0
        introductions = [end.await_line("") for end in self.ends]
        for end, line in zip(self.ends, reversed(introductions), strict=True):
            end.say(line)
        for end in self.ends:
            end.await_line("ready")
        self.check_that_it_moves()

    def check_that_it_moves(self) -> None:
        def has_moved() -> bool:
            seen = len(self.sender.lines)
            self.sender.say("")
            self.messages = int(self.sender.await_line("at ", seen).split()[1])
            return self.messages > start

        start = self.messages
        wait_until(has_moved, f"{self.sender.name} to make progress")

    def end_whole(self) -> None:
        sent, received = self.sender.await_end(), self.receiver.await_end()
        if sent != received or sent.get("status") != 0:
            raise RunError(
                f"{self.sender.name} ended with {sent}, and its receiver with {received}"
            )
        self.messages = sent["messages"]

    def end_broken(self) -> None:
        """The sender must hear of it by itself. As on any NIC, a receiver may never."""
        wait_until(lambda: self.sender.process.poll() is not None, f"{self.sender.name} to fail")
        self.receiver.process.terminate()
        for end in self.ends:
            end.await_end()
