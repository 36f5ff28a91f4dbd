#!/usr/bin/python3 -B
"""Installed as libexec/freeflow/kubernetes-controller."""

import signal
import sys
from pathlib import Path

if __name__ == "__main__":
    tree = Path(__file__).absolute().parents[2]
    sys.path.insert(0, str(tree / "share/freeflow/python"))
    # As the first process of a container, it would otherwise ignore this.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    try:
        from tools.kubernetes.controller import main
    except ImportError as error:
        sys.exit(f"{error}; run `apt-get install python3-kubernetes`")
    sys.exit(main(tree / "bin/freeflow"))
