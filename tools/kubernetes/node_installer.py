#!/usr/bin/python3 -B
"""Puts the command, the library and the CNI plugin on a Kubernetes node, from inside a pod.

The node may have any libc, so the command brings its loader and its libraries.
"""

from __future__ import annotations

import argparse
import hashlib
import json
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

TREE = Path(__file__).absolute().parents[2]
CHECK_SECONDS = 2.0


def replace(path: Path, text: str, mode: int) -> None:
    """A reader gets the old file or the new."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.new")
    draft.write_text(text)
    draft.chmod(mode)
    draft.replace(path)


def install_command(prefix: Path) -> str:
    """Returns a script that runs it. Each build has its own folder, since running containers have
    the library of an earlier one mounted."""
    command, library = TREE / "bin/freeflow", TREE / "lib/libffl.so"
    listing = subprocess.run(["ldd", command], check=True, capture_output=True, text=True).stdout
    needed = [Path(path) for path in re.findall(r"(/.+) \(0x", listing)]
    digest = hashlib.sha256(b"".join(file.read_bytes() for file in [command, library, *needed]))
    build = prefix / "builds" / digest.hexdigest()[:16]
    loader = next(file for file in needed if file.name.startswith("ld-"))
    if not build.exists():
        draft = build.with_suffix(".new")
        shutil.rmtree(draft, ignore_errors=True)
        layout = {"bin": [command, loader], "lib": [library], "deps": needed}
        for folder, files in layout.items():
            (draft / folder).mkdir(parents=True)
            for file in files:
                shutil.copy(file, draft / folder)
        draft.rename(build)
    words = [build / "bin" / loader.name, "--library-path", build / "deps", build / "bin/freeflow"]
    own_name = shlex.quote(str(prefix / "bin/freeflow"))
    return f'#!/bin/sh\nFREEFLOW_COMMAND={own_name} exec {shlex.join(map(str, words))} "$@"\n'


def chain(folder: Path, plugin: dict[str, object] | None) -> bool:
    """Makes `plugin` the last of the network that runtimes use, which is the first by name. True if
    the file has changed."""
    files = sorted(f for f in folder.glob("*") if f.suffix in (".conf", ".conflist", ".json"))
    if not files:
        raise ValueError(f"{folder} has no network yet")
    network = json.loads(files[0].read_text())
    if not isinstance(network, dict) or not isinstance(network.get("plugins"), list):
        raise ValueError(f"{files[0]} has no list of plugins; make it a .conflist")
    others = [entry for entry in network["plugins"] if entry.get("type") != "freeflow"]
    wanted = [*others, plugin] if plugin else others
    if wanted == network["plugins"]:
        return False
    text = json.dumps({**network, "plugins": wanted}, indent=2) + "\n"
    replace(files[0], text, files[0].stat().st_mode & 0o777)
    return True


def main() -> int:
    parser = argparse.ArgumentParser(prog="kubernetes-node", description=__doc__)
    parser.add_argument("--prefix", type=Path, default=Path("/opt/freeflow"), metavar="DIR")
    parser.add_argument("--cni-bin", type=Path, default=Path("/opt/cni/bin"), metavar="DIR")
    parser.add_argument("--cni-conf", type=Path, default=Path("/etc/cni/net.d"), metavar="DIR")
    parser.add_argument("--dir", default="/run/freeflow", metavar="DIR", help="the daemons' folder")
    parser.add_argument("--skip-namespaces", default="kube-system", metavar="NAME,...")
    parser.add_argument("--remove", action="store_true", help="take the plugin out of the network")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    if options.remove:
        chain(options.cni_conf, None)
        return 0
    script = install_command(options.prefix)
    for path in (options.prefix / "bin/freeflow", options.cni_bin / "freeflow"):
        replace(path, script, 0o755)
    plugin = {
        "type": "freeflow",
        "kubernetes": True,
        "dir": options.dir,
        "skipNamespaces": options.skip_namespaces.split(","),
    }
    said = ""
    # The network's own installer writes its file again whenever that starts.
    while True:
        try:
            if chain(options.cni_conf, plugin):
                print("The plugin is in the network.", flush=True)
            said = ""
        except (OSError, ValueError) as error:
            if said != (said := str(error)):
                print(f"waiting: {error}", file=sys.stderr, flush=True)
        time.sleep(CHECK_SECONDS)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (OSError, ValueError) as failure:
        sys.exit(f"kubernetes-node: {failure}")
