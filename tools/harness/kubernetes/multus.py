#!/usr/bin/python3
"""A CNI plugin that stands in for Multus. It gives a pod one interface for each of its delegates.

Like Multus, it reports only the first delegate's result, so the runtime never learns of net1.
"""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
from typing import Any


def call(network: Any, interface: str) -> Any:
    """Runs the network's plugins as a runtime does, and returns the last one's result."""
    result = None
    for plugin in network["plugins"][:: -1 if os.environ["CNI_COMMAND"] == "DEL" else 1]:
        request = {**plugin, "cniVersion": network["cniVersion"], "name": network["name"]}
        done = subprocess.run(
            [shutil.which(plugin["type"], path=os.environ["CNI_PATH"]) or plugin["type"]],
            input=json.dumps({**request, "prevResult": result} if result else request),
            env={**os.environ, "CNI_IFNAME": interface},
            stdout=subprocess.PIPE,
            text=True,
        )
        if done.returncode != 0:
            print(done.stdout)
            sys.exit(done.returncode)
        result = json.loads(done.stdout or "null")
    return result


def main() -> None:
    command = os.environ["CNI_COMMAND"]
    if command == "VERSION":
        print(json.dumps({"cniVersion": "1.0.0", "supportedVersions": ["1.0.0"]}))
    elif command in ["ADD", "DEL"]:
        default, *others = json.load(sys.stdin)["delegates"]
        result = call(default, os.environ["CNI_IFNAME"])
        for number, network in enumerate(others, 1):
            call(network, f"net{number}")
        if result:
            print(json.dumps(result))


if __name__ == "__main__":
    main()
