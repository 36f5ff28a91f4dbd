"""Docker and Compose on a host of the sandbox."""

from __future__ import annotations

from tools.harness.kubernetes import programs
from tools.harness.kubernetes.daemon import Daemon
from tools.harness.kubernetes.layer import Image
from tools.harness.kubernetes.machine import Machine

# Each Docker is unpacked beside the containerd of its Debian release, and starts that containerd.
FOLDERS = {"26": programs.CONTAINERD["1.7"], "28": programs.CONTAINERD["2"]}
PLUGINS = "/usr/libexec/docker/cli-plugins"


def start(machine: Machine, image: Image, version: str = "26") -> None:
    """dockerd reads the host's /etc/docker/daemon.json. The client is always version 26."""
    folder = FOLDERS[version]
    path = programs.search_path(folder / "sbin", folder / "bin", FOLDERS["26"] / "bin")
    machine.environment["PATH"] = path
    machine.run("mkdir", "-p", PLUGINS)
    machine.run("ln", "-sf", programs.TOOLS / "docker-compose", PLUGINS)
    daemon = Daemon(machine, "dockerd")
    daemon.start()
    daemon.wait_until(lambda: machine.succeeds("docker", "version"))
    machine.run("docker", "load", "--input", image.archive)
