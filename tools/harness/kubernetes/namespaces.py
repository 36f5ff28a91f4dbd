"""A set of namespaces and cgroups, and the processes that run in them."""

from __future__ import annotations

import ctypes
import os
import subprocess
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from tools.harness.host import RunError, finish
from tools.harness.kubernetes import programs
from tools.harness.kubernetes.cgroups import Cgroups

HERE = Path(__file__).absolute().parent
KINDS = ["--net", "--mount", "--cgroup", "--ipc", "--uts"]
_LIBC = ctypes.CDLL(None, use_errno=True)


def _setns(descriptor: int) -> None:
    if _LIBC.setns(descriptor, 0) != 0:
        raise OSError(ctypes.get_errno(), "setns")


@contextmanager
def _children_in(pid_namespace: str) -> Iterator[None]:
    """With `nsenter --pid`, signals would reach nsenter and not the command that it forks."""
    with open("/proc/self/ns/pid") as own, open(pid_namespace) as other:
        _setns(other.fileno())
        try:
            yield
        finally:
            _setns(own.fileno())


class Namespaces:
    """What a sandbox and its hosts have in common. Any thread may start commands."""

    def __init__(self, name: str, scratch: Path, cgroups: Cgroups) -> None:
        self.name = name
        self.scratch = scratch
        self.cgroups = cgroups
        self.environment = {"PATH": programs.search_path(), "HOME": str(scratch)}
        self._unshare: subprocess.Popen[str] | None = None
        self._cleaner: subprocess.Popen[str] | None = None
        self._processes: list[subprocess.Popen[str]] = []
        self._lock = threading.Lock()

    @property
    def pid(self) -> int:
        """Of a process in the namespaces, as the caller sees it."""
        if self._unshare is None:
            raise RunError(f"{self.name} is off")
        return self._unshare.pid

    def spawn(self, command: Sequence[object]) -> subprocess.Popen[str]:
        """Starts a command in the scratch folder. Its stderr joins its stdout."""
        enter = ["nsenter", f"--target={self.pid}", *KINDS, "env", f"--chdir={self.scratch}"]
        process = self._popen([*enter, *command], f"/proc/{self.pid}/ns/pid_for_children")
        process.args = [self.name, *map(str, command)]  # for error messages
        with self._lock:
            self._processes = [p for p in self._processes if p.returncode is None] + [process]
        return process

    def run(self, *command: object, text: str | None = None) -> str:
        """Runs a command with `text` as its input, and raises RunError if it fails."""
        return finish(self.spawn(command), text=text)

    def succeeds(self, *command: object) -> bool:
        with suppress(RunError):
            self.run(*command)
            return True
        return False

    def write(self, path: Path | str, text: str) -> None:
        self.run("sh", "-ec", 'mkdir -p "$(dirname "$0")"; cat >"$0"', path, text=text)

    def start_daemon(self, program: str, *arguments: object) -> subprocess.Popen[str]:
        """What the program prints is added to `log(program)`."""
        redirect = ["sh", "-c", 'exec "$@" </dev/null >>"$0" 2>&1', self._log_file(program)]
        return self.spawn([*redirect, program, *arguments])

    def log(self, program: str) -> str:
        return self._log_file(program).read_text(errors="replace")

    def _log_file(self, program: str) -> Path:
        return self.scratch / "logs" / f"{self.name}-{Path(program).name}"

    def _popen(self, command: Sequence[object], pid_namespace: str) -> subprocess.Popen[str]:
        with _children_in(pid_namespace):
            return subprocess.Popen(
                [*self.cgroups.join_command(), *map(str, command)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                env=self.environment,
                start_new_session=True,
            )

    def _open(self, parent: Namespaces | None, *init_arguments: object) -> None:
        """The outermost namespaces own the scratch folder. A parent's end is also their end."""
        owned = "" if parent else str(self.scratch)
        self._cleaner = subprocess.Popen(
            ["bash", HERE / "clean_up.sh", owned, *self.cgroups.folders.values()],
            stdin=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self.cgroups.create()
        unshare = ["unshare", *KINDS, "--pid", "--kill-child", "--mount-proc"]
        init = ["bash", HERE / "init.sh", " ".join(self.cgroups.folders), self.name]
        outer = f"/proc/{parent.pid}/ns/pid_for_children" if parent else "/proc/self/ns/pid"
        self._unshare = self._popen([*unshare, *init, *init_arguments], outer)
        assert self._unshare.stdout
        if (line := self._unshare.stdout.readline()) != "ready\n":
            raise RunError(f"{self.name} did not start: {line}{self._unshare.communicate('')[0]}")

    def _close(self) -> None:
        """Kills every process at once."""
        owners = [process for process in [self._unshare, self._cleaner] if process]
        self._unshare = self._cleaner = None
        for owner in owners:
            assert owner.stdin
            owner.stdin.close()
        # A PID namespace lasts until its processes are reaped.
        for process in [*self._processes, *owners]:
            process.wait()
        if any(map(os.path.exists, self.cgroups.folders.values())):
            raise RunError(f"the cgroups of {self.name} could not be removed")
