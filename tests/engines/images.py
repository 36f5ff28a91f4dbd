"""Root file systems with stock programs, and nothing of FreeFlow."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

PROGRAMS = ["sh", "cat", "env", "grep", "ibv_devinfo", "ib_write_bw", "ib_send_lat", "rping"]
PROVIDERS = Path("/usr/lib/x86_64-linux-gnu/libibverbs")
PACKAGES = "coreutils,dash,ibverbs-providers,ibverbs-utils,perftest,rdmacm-utils"


def from_this_machine(root, with_provider=True):
    files = [f"/usr/bin/{program}" for program in PROGRAMS]
    if with_provider:
        files += PROVIDERS.glob("librxe-*")
    listing = subprocess.check_output(["ldd", *files], text=True)
    files += re.findall(r"(/\S+) \(0x", listing)
    files += ["/etc/libibverbs.d/rxe.driver", "/usr/lib/x86_64-linux-gnu/libgcc_s.so.1"]
    for file in set(map(Path, files)):
        copy = root / file.relative_to("/")
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, copy)
    return root


def of_release(release, root):
    """Of Debian. OTHER_IMAGES names more root file systems, which exist."""
    if release.startswith("/"):
        return Path(release)
    command = ["mmdebstrap", "--quiet", "--variant=extract", f"--include={PACKAGES}", release, root]
    done = subprocess.run(
        command, capture_output=True, text=True, env={"PATH": "/usr/sbin:/usr/bin"}
    )
    if done.returncode != 0:
        pytest.skip(f"Debian's {release} cannot be fetched: {done.stderr.strip()[-200:]}")
    # What the packages' own scripts would do.
    for name in ["bin", "lib", "lib64"]:
        if not (root / name).exists():
            (root / name).symlink_to(f"usr/{name}")
    return root
