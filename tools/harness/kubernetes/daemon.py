"""A server that a test starts, waits for and stops."""

from __future__ import annotations

import subprocess
import time
from collections.abc import Callable

from tools.harness.host import RunError
from tools.harness.kubernetes.namespaces import Namespaces

START_SECONDS = 180.0
# Each probe starts a large program, which takes processor time from the server.
PROBE_INTERVAL_SECONDS = 0.25


class Daemon:
    def __init__(self, place: Namespaces, program: str, *arguments: object) -> None:
        self._place = place
        self._program = program
        self._arguments = arguments
        self._process: subprocess.Popen[str] | None = None

    def start(self) -> None:
        self._process = self._place.start_daemon(self._program, *self._arguments)

    def wait_until(self, is_ready: Callable[[], object]) -> None:
        """Fails with the end of the log, and at once if the server has ended."""
        assert self._process
        deadline = time.monotonic() + START_SECONDS
        while not is_ready():
            if self._process.poll() is not None or time.monotonic() > deadline:
                log = self._place.log(self._program)[-4000:]
                raise RunError(f"{self._program} on {self._place.name} is not ready:\n{log}")
            time.sleep(PROBE_INTERVAL_SECONDS)

    def stop(self, *, gracefully: bool = True) -> None:
        assert self._process
        if gracefully:
            self._process.terminate()
        else:
            self._process.kill()
        self._process.wait(START_SECONDS)


def flags(values: dict[str, object]) -> list[str]:
    return [f"--{name}={value}" for name, value in values.items()]
