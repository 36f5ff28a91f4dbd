"""The SoftRoCE guest under `freeflow vm`, with its agent, and commands that run in it."""

from __future__ import annotations

import json
import secrets
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tools.harness import guest, guest_shell
from tools.harness.host import Host, RunError, finish, free_port, wait_until

PYTHON = ["/usr/bin/python3", "-B", "-I", "-S"]
AS_USER = ["setpriv", "--reuid=1000", "--regid=1000", "--clear-groups"]
# QEMU's user-mode network, which reaches nothing by itself.
SHELL_LINK = "ip link set eth0 up && ip address add 10.0.2.15/24 dev eth0"
AGENT_SOCKET = "/dev/freeflow/nic/socket"
ENVIRONMENT = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}


class VirtualMachine:
    """Use it in a `with` block. Any user of the guest can run `programs`, by the same paths."""

    def __init__(
        self,
        host: Host,
        programs: Sequence[Path] = (),
        *,
        memory: str = "1G",
        qemu_flags: Sequence[str] = (),
        **options: str,
    ) -> None:
        """`options` are those of `freeflow vm`."""
        self.host = host
        self.folder = Path(tempfile.mkdtemp(prefix="freeflow-vm-", dir="/tmp"))
        self.folder.chmod(0o755)
        for name in ["bin/freeflow", "lib/libffl.so"]:
            (self.folder / name).parent.mkdir()
            shutil.copy(host.tree / name, self.folder / name)
        self.freeflow = self.folder / "bin/freeflow"
        self._copies = {str(path): shutil.copy(path, self.folder) for path in programs}
        self._shell = [*PYTHON, shutil.copy(guest_shell.__file__, self.folder)]
        self._control = Path(tempfile.mkdtemp(dir=self.folder))
        (self._control / "secret").write_text(secrets.token_hex())
        serve = ["sh", "-c", f'{SHELL_LINK} && exec "$@"', "sh", *self._shell, "/control/secret"]
        guest.write_job(self._control, serve, None, Path("/tmp"), ENVIRONMENT)
        if host.user is not None:
            host_user = f"{host.user}:{host.user}"
            subprocess.run(["chown", "-R", host_user, self._control], check=True)
        self._port = free_port()
        self._boots = 0
        outputs = [self._control / "out", self._control / "errors"]
        qemu = guest.qemu_command(self._control, None, memory, outputs)
        forward = f"hostfwd=tcp:127.0.0.1:{self._port}-:{guest_shell.GUEST_PORT}"
        qemu += ["-netdev", f"user,id=shell,restrict=on,{forward}"]
        qemu += ["-device", "virtio-net-pci,netdev=shell,romfile="]
        qemu += ["-qmp", f"unix:{self._control / 'monitor'},server=on,wait=off", *qemu_flags]
        flags = [f"--{name}={value}" for name, value in options.items()]
        self.supervisor = host.freeflow("vm", *flags, "--", *qemu)

    def __enter__(self) -> VirtualMachine:
        try:
            self.await_boot()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.supervisor.terminate()
        self.supervisor.wait(60)
        shutil.rmtree(self.folder)

    def await_boot(self) -> None:
        """Waits for the next boot, and starts the agent."""
        self._boots += 1
        output = self._control / "out"

        def has_booted() -> bool:
            if self.supervisor.poll() is not None:
                console = self._control / "console"
                said = console.read_text(errors="replace") if console.exists() else ""
                raise RunError(f"the guest has ended:\n{self.supervisor.communicate()[0]}{said}")
            return output.exists() and output.read_text().count("serving") >= self._boots

        # On SoftRoCE, the host is an emulated guest itself.
        seconds = 900 if self.host.nic.startswith("rxe") else 240
        wait_until(has_booted, "the guest to boot", seconds)
        self.start_agent()

    def start_agent(self, prefix: Sequence[object] = ()) -> None:
        self.run("rm", "-f", AGENT_SOCKET)  # an agent without a keeper leaves it behind
        self.agent, self.agent_pid = self.with_pid([*prefix, self.freeflow, "agent"])
        self.run("sh", "-c", f"until test -S {AGENT_SOCKET}; do sleep 0.1; done")

    def stop_agent(self) -> None:
        self.run("kill", self.agent_pid)
        self.agent.communicate(timeout=60)
        self.run("sh", "-c", "while pgrep -x page-keeper -r R,S,D; do sleep 0.1; done")

    def spawn(self, command: Sequence[object]) -> subprocess.Popen[str]:
        """As root. To kill the result does not end the command."""
        words = [self._copies.get(str(word), word) for word in command]
        return self.host.spawn([*self._shell, self._control / "secret", self._port, *words])

    def with_pid(self, command: Sequence[object]) -> tuple[subprocess.Popen[str], int]:
        """The same, with its process id in the guest."""
        process = self.spawn(["sh", "-c", 'echo $$; exec "$@"', "sh", *command])
        assert process.stdout is not None
        with open(process.stdout.fileno(), "rb", buffering=0, closefd=False) as unbuffered:
            return process, int(unbuffered.readline())

    def run(self, *command: object) -> str:
        return finish(self.spawn(command))

    def with_nic(self, command: Sequence[object]) -> list[object]:
        """The command as an ordinary user runs it under `freeflow run`."""
        return [*AS_USER, self.freeflow, "run", "--", *command]

    def start(self, command: Sequence[object]) -> subprocess.Popen[str]:
        return self.spawn(self.with_nic(command))

    def ask_qemu(self, command: str) -> Any:
        with socket.socket(socket.AF_UNIX) as monitor:
            monitor.connect(str(self._control / "monitor"))
            for name in ["qmp_capabilities", command]:
                monitor.sendall(json.dumps({"execute": name}).encode())
            messages = map(json.loads, monitor.makefile())
            replies = (message for message in messages if message.keys() & {"return", "error"})
            next(replies)
            return next(replies)["return"]

    def child(self, name: str) -> int:
        """The process id of the supervisor's child whose name starts so."""
        pid = self.supervisor.pid
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        return next(
            int(child)
            for child in children
            if Path(f"/proc/{child}/comm").read_text().startswith(name)
        )
