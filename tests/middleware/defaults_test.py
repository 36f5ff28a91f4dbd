"""With no variable set, each MPI carries its bytes through FreeFlow. A user's own settings hold."""

import re
import subprocess

import pytest

from tests.system.marks import slow, soft_only
from tools.harness.recipes import AS_ROOT, DOCS

pytestmark = soft_only
# eth0 also has the launcher's own messages.
RANK = "./check; echo sent $(cat /sys/class/net/eth0/statistics/tx_bytes)"
CHECKED_BYTES = 75_000_000  # a little less than the program's messages between four ranks


def prefix_of(name):
    if name == "openmpi4":
        return "/usr"
    return subprocess.check_output(["tools/applications/install", name], text=True).strip()


def carried(host, name, settings=""):
    """The bytes through FreeFlow, and those over IP."""
    prefix = prefix_of(name)
    home = f"HOME={host.scratch}"  # without which Open MPI 5 does not even compile
    host.run("env", home, f"{prefix}/bin/mpicxx", DOCS / "examples/mpi_check.cc", "-o", "check")
    host.run(host.tree / "bin/freeflow", "up")

    def through_freeflow():
        report = host.status()["hosts"][0]
        return report["bytes"] + report["self_reported_bytes"]

    before = through_freeflow()
    job = f"{host.tree}/bin/freeflow launch -n 4 -- {prefix}/bin/mpirun sh -c '{RANK}'"
    output = host.run("bash", "-ec", f"{AS_ROOT}; HOME=$PWD {settings} {job}")
    assert output.count("on 4 ranks: right") == 6, output
    return through_freeflow() - before, sum(map(int, re.findall(r"sent (\d+)", output)))


@pytest.mark.parametrize(
    "name", ["openmpi4", pytest.param("openmpi5", marks=slow), pytest.param("mpich", marks=slow)]
)
def test_at_least_99_percent_go_through_freeflow(host, name):
    ours, over_ip = carried(host, name)
    print(name, ours, over_ip)
    assert ours > CHECKED_BYTES and ours > 99 * over_ip


def test_a_users_own_file_comes_before_freeflows_defaults(host):
    (host.scratch / ".openmpi").mkdir()
    (host.scratch / ".openmpi/mca-params.conf").write_text("pml = ^ucx\nosc = pt2pt\n")
    ours, over_ip = carried(host, "openmpi4")
    assert ours == 0 and over_ip > CHECKED_BYTES


@slow
@pytest.mark.parametrize(
    "name, settings",
    [
        ("openmpi5", "OMPI_MCA_pml=cm OMPI_MCA_mtl=ofi"),
        ("mpich", "MPIR_CVAR_CH4_NETMOD=ofi FI_PROVIDER='verbs;ofi_rxm'"),
    ],
)
def test_libfabric_beside_ucx_carries_the_right_bytes(host, name, settings):
    assert carried(host, name, settings)[0] > CHECKED_BYTES
