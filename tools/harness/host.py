"""A FreeFlow host of one's own: a private folder, its router, and containers on it."""

from __future__ import annotations

import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

NOBODY = 65534
SERVER_IP = "10.77.0.1"
CLIENT_IP = "10.77.0.2"
STOCK_PORT = 18515
TIMEOUT_SECONDS = 60.0


class RunError(Exception):
    """A program failed, or a wait ran out."""


def wait_until(
    condition: Callable[[], object], what: str, seconds: float = TIMEOUT_SECONDS
) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise RunError(f"timed out waiting for {what}")
        time.sleep(0.005)


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def finish(process: subprocess.Popen[str], seconds: float = 300, text: str | None = None) -> str:
    """Gives a process `text`, waits for it, and returns its output if it succeeded."""
    try:
        output, _ = process.communicate(text, timeout=seconds)
    except subprocess.TimeoutExpired:
        process.kill()
        output, _ = process.communicate()
    if process.returncode != 0:
        raise RunError(f"{process.args!r} ended with status {process.returncode}:\n{output}")
    return output


def finish_pair(server: subprocess.Popen[str], client: subprocess.Popen[str]) -> tuple[str, str]:
    with ThreadPoolExecutor(1) as pool:  # a server that prints much must not block
        server_output = pool.submit(finish, server)
        try:
            client_output = finish(client)
        except RunError as error:
            server.terminate()
            raise RunError(f"{error}\nIts server: {server_output.exception()}") from error
        return server_output.result(), client_output


def calibrated(run: Callable[[], tuple[str, str]]) -> tuple[str, str]:
    """perftest gives up if it is preempted while it times the processor's clock. Only that is
    worth another try."""
    for _ in range(4):
        try:
            return run()
        except RunError as error:
            if "Correlation coefficient" not in str(error):
                raise
    return run()


def listening_ports(pid: int) -> set[int]:
    """Of TCP, in the network namespace of that process."""
    tables = Path(f"/proc/{pid}/net").glob("tcp*")
    rows = (line.split() for table in tables for line in table.read_text().splitlines())
    return {int(row[1].split(":")[1], 16) for row in rows if row[3] == "0A"}


def wait_for_listener(process: subprocess.Popen[str], port: int) -> None:
    """Waits until the port is open in the network namespace of that process."""

    def listens() -> bool:
        if process.poll() is not None:
            raise RunError(f"{process.args!r} ended before it listened:\n{finish(process)}")
        return port in listening_ports(process.pid)

    wait_until(listens, f"port {port}")


class Host:
    """Use it in a `with` block, which ends every process that it started."""

    def __init__(
        self,
        tree: Path,
        *,
        unprivileged: bool = False,
        nic: str = "soft",
        direct: bool = False,
        prefix: Sequence[str] = (),
    ) -> None:
        """`unprivileged` runs everything as `nobody`, if the caller is root. `prefix` goes before
        every command. `direct` is the data path of the default tenant."""
        self.direct = direct
        self.prefix = prefix
        self.user = NOBODY if unprivileged and os.geteuid() == 0 else None
        self.scratch = Path(tempfile.mkdtemp(prefix="freeflow-", dir="/tmp"))
        self.nic = nic
        self.folder = self.scratch / "host"
        self.tree = tree.absolute()
        if self.user is not None:
            self.tree = Path(shutil.copytree(tree, self.scratch / "tree"))
            os.chown(self.scratch, self.user, self.user)
        self.environment = {**os.environ, "FREEFLOW_DIR": str(self.folder)}
        self._processes: list[subprocess.Popen[str]] = []

    def __enter__(self) -> Host:
        if self.nic != "soft" or self.direct:
            finish(self.freeflow("up", "--nic", self.nic))
        if self.direct:
            self.apply("{unknown_tenants: allow, tenants: [{name: default, datapath: direct}]}")
        return self

    def __exit__(self, *_: object) -> None:
        self.end_processes()
        finish(self.freeflow("down"))
        shutil.rmtree(self.scratch)

    def end_processes(self) -> None:
        while self._processes:
            with suppress(BrokenPipeError), self._processes.pop() as process:
                process.kill()

    def spawn(self, command: Sequence[object]) -> subprocess.Popen[str]:
        """Starts a command outside any container. Its stderr joins its stdout."""
        process = subprocess.Popen(
            [*self.prefix, *map(str, command)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            cwd=self.scratch,
            env=self.environment,
            user=self.user,
            group=self.user,
            extra_groups=None if self.user is None else [],
        )
        self._processes.append(process)
        return process

    def run(self, *command: object, text: str | None = None) -> str:
        """Runs a command outside any container, with `text` as its input."""
        return finish(self.spawn(command), text=text)

    def freeflow(self, *arguments: object) -> subprocess.Popen[str]:
        return self.spawn([self.tree / "bin/freeflow", *arguments])

    def start(
        self, command: Sequence[object], **options: str | list[str] | None
    ) -> subprocess.Popen[str]:
        """Starts a container. `options` are those of `freeflow run`; a list repeats one."""
        lists = {name: [v] if isinstance(v, str) else v or [] for name, v in options.items()}
        flags = [f"--{name}={value}" for name, values in lists.items() for value in values]
        return self.freeflow("run", *flags, "--", *command)

    def apply(self, policy: str) -> Any:
        return json.loads(finish(self.freeflow("apply", "--json", "-f", "-"), text=policy))

    def status(self) -> Any:
        return json.loads(finish(self.freeflow("status", "--json")))

    def container(self, name: str) -> Any:
        """That container's status, or None."""
        return next((c for c in self.status()["containers"] if c["name"] == name), None)

    def shows_port(self, state: str) -> bool:
        """Whether a new container finds its port in that state, such as "DOWN". While a failed
        card is closed, it finds no device."""
        return f"PORT_{state}" in self.start(["ibv_devinfo"]).communicate(timeout=300)[0]

    def router_sleeps(self) -> int:
        """How often its main thread has slept."""
        status = Path(f"/proc/{self.router_pid()}/status").read_text()
        return int(status.split("\nvoluntary_ctxt_switches:")[1].split()[0])

    def router_pid(self) -> int:
        return int(self.status()["hosts"][0]["pid"])

    def orchestrator_pid(self) -> int | None:
        """From its socket, so that it needs no store."""
        with socket.socket(socket.AF_UNIX) as connection:
            if connection.connect_ex(str(self.folder / "orchestrator.sock")) != 0:
                return None
            credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        return int.from_bytes(credentials[:4], "little")

    def run_pair(
        self,
        command: Sequence[object],
        *,
        own_ip: bool = True,
        wrapper: Sequence[object] = (),
        client_host: Host | None = None,
    ) -> tuple[str, str]:
        """Runs a stock program as server and as client, and returns what each printed.

        `wrapper` goes before the client's command.
        """
        return calibrated(lambda: self._run_pair(command, own_ip, wrapper, client_host or self))

    def _run_pair(
        self, command: Sequence[object], own_ip: bool, wrapper: Sequence[object], client_host: Host
    ) -> tuple[str, str]:
        port = STOCK_PORT if own_ip else free_port()
        command = [*command] if own_ip else [*command, "-p", port]
        server = self.start(command, ip=SERVER_IP if own_ip else None, name="server")
        if own_ip:
            own = os.readlink("/proc/self/ns/net")
            namespace = f"/proc/{server.pid}/ns/net"
            wait_until(
                lambda: server.poll() is not None or os.readlink(namespace) != own, "a namespace"
            )
        wait_for_listener(server, port)
        client = client_host.start(
            [*wrapper, *command, SERVER_IP if own_ip else "127.0.0.1"],
            ip=CLIENT_IP if own_ip else None,
            name="client",
        )
        return finish_pair(server, client)
