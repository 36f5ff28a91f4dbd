"""Release 0.1.0 as a peer. It is built once from the git history, and kept in the cache."""

import subprocess
import sys
import tempfile
from pathlib import Path

from tools.harness import guest_image
from tools.harness.host import RunError

NAME = "0.1.0"
COMMIT = "81f6cfe"
BUILD = """
git archive "$1" | tar -x -C "$2"
cd "$2"
trap 'bazel --batch clean --expunge' EXIT
bazel --batch build --show_result=0 //tools:tree
tools/packaging/copy-tree bazel-bin/tools/installed tree
mv tree "$3"
"""


def tree() -> Path:
    installed = guest_image.cache().with_name(f"release-{NAME}")
    if not installed.exists():
        print(f"Building release {NAME}, which takes some minutes...", file=sys.stderr)
        installed.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=installed.parent) as work:
            command = ["bash", "-eo", "pipefail", "-c", BUILD, "-", COMMIT, work, str(installed)]
            if subprocess.run(command, stdout=sys.stderr).returncode != 0:
                raise RunError(f"cannot build {COMMIT}; the checkout needs its git history")
    return installed
