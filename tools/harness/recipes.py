"""Runs lines of shell as a reader of docs/recipes.md would, on one host or spread over two."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from tools.harness.host import Host, RunError, finish, listening_ports, wait_until

DOCS = Path("docs").absolute()
# It stands in for `freeflow`, and puts containers with an even address on the last host.
SPREADER = """#!/bin/sh
[ "$1" != launch ] || [ {first} = {last} ] || exec {mpi_across_hosts} "$@"
case "$*" in *--ip\\ 10.0.0.[24]\\ *) FREEFLOW_DIR={last} ;; *) FREEFLOW_DIR={first} ;; esac
exec {freeflow} "$@"
"""
AS_ROOT = "export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1"


def recipe(*headings: str) -> list[str]:
    """The lines of the block under each of those headings."""
    sections = re.split(r"^#+ (.*)\n", (DOCS / "recipes.md").read_text(), flags=re.MULTILINE)
    texts = dict(zip(sections[1::2], sections[2::2], strict=True))
    blocks = (texts[heading].split("```sh\n")[1].split("```")[0] for heading in headings)
    return [line for block in blocks for line in block.splitlines()]


def mpi_settings(transport: str) -> list[str]:
    """UCX is the default."""
    return [] if transport == "UCX" else recipe(f"Over {transport}")


def pair(server: str, client: str, flags: str = "") -> list[str]:
    return [
        f"freeflow run --ip 10.0.0.1 {flags} -- {server} &",
        f"freeflow run --ip 10.0.0.2 {flags} -- {client}",
    ]


class Shell:
    def __init__(self, hosts: Sequence[Host]) -> None:
        self.hosts = hosts
        self.folder = hosts[0].scratch
        spreader = self.folder / "bin/freeflow"
        if not spreader.exists():
            shutil.copytree(DOCS, self.folder / "docs")
            spreader.parent.mkdir()
            places = {"first": hosts[0].folder, "last": hosts[-1].folder}
            places["freeflow"] = hosts[0].tree / "bin/freeflow"
            places["mpi_across_hosts"] = Path(__file__).with_name("mpi_across_hosts.sh").absolute()
            spreader.write_text(
                SPREADER.format_map({k: shlex.quote(str(v)) for k, v in places.items()})
            )
            spreader.chmod(0o755)
            finish(hosts[0].freeflow("up"))

    def run(self, lines: Sequence[str]) -> str:
        """Returns what they printed, with the servers' last. `kill %1` ends the first server."""
        settings = [f"PATH={self.folder}/bin:$PATH", AS_ROOT]
        servers: list[tuple[subprocess.Popen[str], Future[str]]] = []
        output = ""
        with ThreadPoolExecutor() as pool:
            try:
                for line in lines:
                    if line.startswith("export "):
                        settings.append(line)
                    elif line == "kill %1":
                        servers.pop(0)[0].terminate()
                    elif line.endswith("&"):
                        server = self._start(settings, line.removesuffix("&"))
                        servers.append((server, pool.submit(finish, server)))
                        self._await(*servers[-1])
                    else:
                        output += finish(self._start(settings, line))
                return output + "".join(printed.result() for _, printed in servers)
            except RunError as error:
                for server, _ in servers:
                    server.terminate()
                said = [printed.exception() or printed.result() for _, printed in servers]
                raise RunError(f"{error}\nIts servers: {said}") from error
            finally:
                pool.shutdown()
                wait_until(
                    lambda: not self.hosts[0].status()["containers"], "the containers to end"
                )

    def counters(self, name: str) -> list[int]:
        """Each host's "bytes" or "requests" on both data paths, since its router started."""
        reports = (host.status()["hosts"][0] for host in self.hosts)
        return [report[name] + report[f"self_reported_{name}"] for report in reports]

    def _start(self, settings: list[str], command: str) -> subprocess.Popen[str]:
        script = "\n".join([*settings, f"exec {command} </dev/null"])
        return self.hosts[0].spawn(["bash", "-ec", script])

    def _await(self, server: subprocess.Popen[str], printed: Future[str]) -> None:
        def is_ready() -> bool:
            if printed.done():
                raise RunError(f"{server.args!r} ended before it listened")
            containers = self.hosts[0].status()["containers"]
            if any(found["cm_listeners"] or found["memberships"] for found in containers):
                return True
            namespace = os.readlink(f"/proc/{server.pid}/ns/net")
            return namespace != outer and bool(containers) and bool(listening_ports(server.pid))

        outer = finish(self.hosts[0].spawn(["readlink", "/proc/self/ns/net"])).strip()
        wait_until(is_ready, "the server to listen")
