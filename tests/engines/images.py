"""Root file systems with stock programs, and nothing of FreeFlow."""

import shutil
import subprocess
from pathlib import Path

from tests.system import everyday_tools
from tools.harness.kubernetes.layer import libraries_of

PROGRAMS = ["sh", "cat", "env", "grep", "ibv_devinfo", "ib_write_bw", "ib_send_lat", "rping"]
PROVIDERS = Path("/usr/lib/x86_64-linux-gnu/libibverbs")
UCX_MODULES = Path("/usr/lib/x86_64-linux-gnu/ucx")
VERBS_TESTS = Path("tests/verbs/verbs_tests").absolute()
PACKAGES = "coreutils,dash,ibverbs-providers,ibverbs-utils,perftest,rdmacm-utils"


def copy_with_libraries(files, root):
    copy([*files, *libraries_of(files)], root)


def copy(files, root):
    for file in set(map(Path, files)):
        target = root / file.relative_to("/")
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, target)


def from_this_machine(root, with_provider=True):
    files = [f"/usr/bin/{program}" for program in PROGRAMS]
    if with_provider:
        files += PROVIDERS.glob("librxe-*")
    copy_with_libraries(files, root)
    copy(["/etc/libibverbs.d/rxe.driver", "/usr/lib/x86_64-linux-gnu/libgcc_s.so.1"], root)
    return root


def with_middleware(root):
    """The same with UCX, the usual tools, the verbs tests and a /tmp."""
    from_this_machine(root)
    files = [f"/usr/bin/{program}" for program in ["head", "ib_read_bw", "ucx_perftest"]]
    files += [shutil.which(name, path="/usr/bin:/usr/sbin") for name in everyday_tools.PROGRAMS]
    copy(["/bin/sh"], root)
    copy_with_libraries([*files, *UCX_MODULES.glob("*.so.0"), VERBS_TESTS], root)
    (root / "usr/bin/verbs_tests").symlink_to(VERBS_TESTS)
    (root / "tmp").mkdir(exist_ok=True)
    (root / "tmp").chmod(0o1777)
    return root


def of_release(release, root):
    """Of Debian. OTHER_IMAGES names more root file systems, which exist."""
    if release.startswith("/"):
        return Path(release)
    command = ["mmdebstrap", "--quiet", "--variant=extract", f"--include={PACKAGES}", release, root]
    done = subprocess.run(
        command, capture_output=True, text=True, env={"PATH": "/usr/sbin:/usr/bin"}
    )
    assert done.returncode == 0, f"Debian's {release} cannot be fetched: {done.stderr}"
    # What the packages' own scripts would do.
    for name in ["bin", "lib", "lib64"]:
        if not (root / name).exists():
            (root / name).symlink_to(f"usr/{name}")
    return root
