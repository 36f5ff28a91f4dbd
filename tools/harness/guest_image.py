"""The guest's kernel and initramfs, made once from Debian's packages and kept in the cache."""

import fcntl
import hashlib
import lzma
import os
import pwd
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from tools.harness.host import RunError

KERNEL_PACKAGE = "linux-image-6.12-amd64"
MODULES = [
    *["virtio_pci", "virtio_console", "9pnet_virtio", "9p", "overlay"],
    *["virtio_blk", "virtio_net", "tun", "crc32c_generic", "ext4"],
    *["crc32_generic", "rdma_rxe", "ib_uverbs", "rdma_ucm", "dummy", "veth", "bridge", "vxlan"],
    *["nf_tables", "unix_diag", "inet_diag", "tcp_diag", "netlink_diag"],  # for CRIU
]
INIT = Path(__file__).with_name("guest_init.sh")


@dataclass(frozen=True)
class Image:
    kernel: Path
    initramfs: Path


def cache() -> Path:
    # Not $HOME or $XDG_CACHE_HOME: a test under Bazel has neither.
    return Path(pwd.getpwuid(os.geteuid()).pw_dir) / ".cache/freeflow/guest"


def _run(*command: object, cwd: Path, text: str = "") -> str:
    try:
        result = subprocess.run(
            [str(word) for word in command],
            cwd=cwd,
            input=text,
            capture_output=True,
            text=True,
            env={**os.environ, "PATH": f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin"},
        )
    except FileNotFoundError as error:
        raise RunError(f"{command[0]} is missing; run `tools/setup guest`") from error
    if result.returncode != 0:
        raise RunError(f"{command[0]} failed; run `tools/setup guest`:\n{result.stderr}")
    return result.stdout


def _unpack_kernel(work: Path) -> str:
    """Unpacks the package without installing it, and returns the kernel's version."""
    listing = _run("apt-cache", "depends", KERNEL_PACKAGE, cwd=work)
    found = re.search(r"Depends: (linux-image-(\S+))", listing)
    if not found:
        raise RunError(f"apt does not know {KERNEL_PACKAGE}; run `apt-get update`")
    print(f"Fetching {found[1]} for the guest...", file=sys.stderr)
    _run("apt-get", "download", found[1], cwd=work)
    _run("dpkg-deb", "--extract", next(work.glob("*.deb")), "package", cwd=work)
    if not (work / "package/lib").exists():
        (work / "package/lib").symlink_to("usr/lib")
    _run("depmod", "--basedir", "package", found[2], cwd=work)
    return found[2]


def _build(work: Path) -> None:
    version = _unpack_kernel(work)
    shutil.copy(work / f"package/boot/vmlinuz-{version}", work / "kernel")
    root = work / "root"
    (root / "modules").mkdir(parents=True)
    shutil.copy("/bin/busybox", root)
    shutil.copy(INIT, root / "init")
    (root / "init").chmod(0o755)
    modprobe = ["modprobe", "-d", work / "package", "-S", version, "--show-depends", "--all"]
    paths = re.findall(r"^insmod (.+?\.ko\S*)", _run(*modprobe, *MODULES, cwd=work), re.MULTILINE)
    for number, path in enumerate(dict.fromkeys(paths)):
        code = Path(path).read_bytes()
        target = root / f"modules/{number:03}.ko"  # the names keep the order of loading
        target.write_bytes(lzma.decompress(code) if path.endswith(".xz") else code)
    names = "".join(f"{path.relative_to(root)}\n" for path in sorted(root.rglob("*")))
    _run("cpio", "-o", "-H", "newc", "-O", work / "initramfs", cwd=root, text=names)


def make_disk(path: Path) -> None:
    _run("mkfs.ext4", "-q", "-O", "^has_journal", path, "1G", cwd=path.parent)


def ensure() -> Image:
    recipe = hashlib.sha256(Path(__file__).read_bytes() + INIT.read_bytes()).hexdigest()[:16]
    image = Image(cache() / f"{recipe}.kernel", cache() / f"{recipe}.initramfs")
    cache().mkdir(parents=True, exist_ok=True)
    with (cache() / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not image.initramfs.exists():
            with tempfile.TemporaryDirectory(dir=cache()) as name:
                _build(Path(name))
                Path(name, "kernel").rename(image.kernel)
                Path(name, "initramfs").rename(image.initramfs)
    return image
