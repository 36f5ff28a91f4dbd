"""Where `install-programs` has put the programs that Debian 12 lacks."""

from __future__ import annotations

import os
import pwd
import shutil
from pathlib import Path

from tools.harness.host import RunError

# Bazel gives a test no HOME.
_HOME = Path(pwd.getpwuid(os.geteuid()).pw_dir)
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or _HOME / ".cache") / "freeflow"
KUBERNETES = CACHE / "kubernetes/bin"
TOOLS = CACHE / "cluster-tools/bin"
CONTAINERD = {version: CACHE / f"containerd-{version}/usr" for version in ["1.7", "2"]}
SSHD = CACHE / "sshd"
SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"


class UnsupportedError(Exception):
    """This machine cannot run a sandbox. A test may skip, with the message as its reason."""


def require() -> None:
    folders = [KUBERNETES, TOOLS, SSHD, *CONTAINERD.values()]
    missing = [folder for folder in folders if not folder.exists()]
    if missing and not shutil.which("micromamba"):
        raise UnsupportedError("tools/setup gets Kubernetes only where there is micromamba")
    if missing:
        raise RunError(f"{missing[0]} is missing; run `tools/setup test`")


def search_path(*folders: Path) -> str:
    """A PATH with those folders first."""
    return ":".join(map(str, [*folders, KUBERNETES, TOOLS, SYSTEM_PATH]))
