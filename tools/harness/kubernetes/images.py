"""The images that tests run, made in seconds from this machine's own programs."""

from __future__ import annotations

import re
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path

from tools.harness.kubernetes import programs
from tools.harness.kubernetes.layer import Image, Layer, libraries_of

PAUSE_TAG = "local/pause:1"
RDMA_TAG = "local/rdma:1"
LIBRARIES = Path("/usr/lib/x86_64-linux-gnu")
# PID 1 gets only the signals that it handles, so a bare `sleep` would outlast the grace period.
IDLE = ["/bin/sh", "-c", "trap exit INT TERM; sleep 2147483647 & wait"]
SHELL_PROGRAMS = ["bash", "find", "getent", "grep", "hostname", "ip", "ldd", "sed", "sh", "ss"]
RDMA_PROGRAMS = [
    *(f"ib_{verb}_{kind}" for verb in ["read", "send", "write"] for kind in ["bw", "lat"]),
    *["ibv_devices", "ibv_devinfo", "ibv_rc_pingpong", "ibv_ud_pingpong", "rping", "udaddy"],
]
MPI_PROGRAMS = ["hpcc", "mpirun", "ompi_info", "orted", "ssh", "ucx_info", "ucx_perftest"]
PASSWD = """root:x:0:0::/root:/bin/sh
sshd:x:100:65534::/run/sshd:/bin/false
user:x:1000:1000::/tmp:/bin/sh
nobody:x:65534:65534::/:/bin/false
"""


def pause(folder: Path) -> Image:
    layer = Layer()
    layer.copy_with_libraries([Path("/bin/busybox")])
    for name in ["sh", "sleep"]:
        layer.add_link(f"/bin/{name}", "busybox")
    return layer.pack(folder, PAUSE_TAG, IDLE)


def rdma(folder: Path, mpi: bool = True) -> Image:
    """Stock RDMA programs and nothing of FreeFlow. By default a container of it idles.

    `mpi` adds Open MPI, UCX, HPC Challenge with a small input in /, and OpenSSH. A container that
    runs `/usr/sbin/sshd -D` lets root in from the image's other containers.
    """
    layer = _with_shell()
    providers = [*LIBRARIES.glob("libibverbs/librxe-*")]
    layer.copy_with_libraries([*_programs(*RDMA_PROGRAMS, "curl"), *providers])
    layer.copy([Path("/etc/libibverbs.d/rxe.driver")])
    if mpi:
        _add_mpi(layer)
        _add_ssh(layer)
    return layer.pack(folder, RDMA_TAG, IDLE)


def freeflow(
    folder: Path,
    tree: Path,
    extra_files: Mapping[str, Path] | None = None,
    tag: str = "local/freeflow:1",
) -> Image:
    """The installed tree under /usr. `extra_files` maps a path in the image to its source."""
    layer = _with_shell()
    sources = {f"/usr/{file.relative_to(tree)}": file for file in _files_under(tree)}
    for path, source in sources.items():
        # Bazel's copy of the tree has neither the modes nor the link of an installed one.
        is_program = path.startswith(("/usr/bin/", "/usr/libexec/"))
        layer.add_file(path, source, 0o755 if is_program else 0o644)
    layer.add_link("/usr/lib/cni/freeflow", "../../bin/freeflow")
    for path, source in (extra_files or {}).items():
        layer.add_file(path, source)
    code = [source for path, source in sources.items() if not path.startswith("/usr/share/")]
    layer.copy(libraries_of([*code, *(extra_files or {}).values()]))
    return layer.pack(folder, tag, IDLE)


def _programs(*names: str) -> list[Path]:
    return [Path("/usr/bin", name) for name in names]


def _files_under(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("*") if path.is_file()]


def _with_shell() -> Layer:
    layer = Layer()
    listing = subprocess.check_output(["dpkg-query", "--listfiles", "coreutils"], text=True)
    coreutils = map(Path, re.findall(r"^(?:/usr)?/bin/.+", listing, re.MULTILINE))
    # glibc loads libgcc_s only when a thread is cancelled, so ldd does not list it.
    layer.copy_with_libraries(
        [*coreutils, *_programs(*SHELL_PROGRAMS), LIBRARIES / "libgcc_s.so.1"]
    )
    layer.add_text("/etc/passwd", PASSWD)
    layer.add_text("/etc/group", "root:x:0:\nuser:x:1000:\nnogroup:x:65534:\n")
    layer.add_text("/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n")
    layer.add_folder("/root", 0o700)
    layer.add_folder("/run")
    layer.add_link("/var/run", "../run")
    layer.add_folder("/tmp", 0o1777)
    return layer


def _add_mpi(layer: Layer) -> None:
    # The components for other networks would bring large libraries.
    components = LIBRARIES.glob("openmpi/lib/openmpi3/mca_*.so")
    modules = [file for file in components if not re.search("ofi|psm|openib", file.name)]
    modules += [*LIBRARIES.glob("pmix2/lib/pmix/*.so"), *LIBRARIES.glob("ucx/*.so.0")]
    layer.copy_with_libraries([*_programs(*MPI_PROGRAMS), *modules])
    for folder in [Path("/etc/openmpi"), Path("/usr/share/openmpi"), LIBRARIES / "pmix2/share"]:
        layer.copy(_files_under(folder))
    sample = Path("/usr/share/doc/hpcc/examples/_hpccinf.txt").read_text()
    # A matrix of order 200, on a grid of one process by two.
    small = re.sub(r"(?m)^\d+(?= +Ps$)", "1", re.sub(r"(?m)^\d+(?= +Ns$)", "200", sample))
    layer.add_text("/hpccinf.txt", small)


def _add_ssh(layer: Layer) -> None:
    """One new key is both the host's and root's."""
    unpacked = [*programs.SSHD.glob("usr/sbin/sshd"), *programs.SSHD.glob("usr/lib/openssh/sshd-*")]
    unpacked += programs.SSHD.glob("**/libwrap.so.0")
    for file in unpacked:
        layer.add_file(str(file.relative_to(programs.SSHD)), file)
    layer.copy(libraries_of(unpacked))
    with tempfile.TemporaryDirectory() as folder:
        key = Path(folder, "key")
        subprocess.run(["ssh-keygen", "-q", "-ted25519", "-N", "", "-Ctest", "-f", key], check=True)
        private, public = key.read_text(), key.with_suffix(".pub").read_text()
    layer.add_text("/root/.ssh/id_ed25519", private, 0o600)
    layer.add_text("/root/.ssh/authorized_keys", public)
    layer.add_text("/root/.ssh/known_hosts", f"* {public}")
    settings = "HostKey /root/.ssh/id_ed25519\nPasswordAuthentication no\n"
    layer.add_text("/etc/ssh/sshd_config", settings)
    layer.add_folder("/run/sshd")
