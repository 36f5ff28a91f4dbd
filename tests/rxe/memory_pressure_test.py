"""Who is charged for registered memory, and whom the kernel kills. It makes cgroups, so it runs in
the guest."""

import signal
import subprocess
from pathlib import Path

import pytest

from tests.system.idle import outcome
from tests.system.peers import PEER, findings
from tools.harness.host import Host, finish

CGROUPS = Path("/run/cgroups")
MIB = 1 << 20


@pytest.fixture(scope="module", autouse=True)
def cgroups():
    CGROUPS.mkdir()
    subprocess.run(["mount", "-t", "cgroup2", "none", CGROUPS], check=True)
    (CGROUPS / "cgroup.subtree_control").write_text("+memory")


def inside(group, most_bytes="max"):
    """Goes before a command."""
    (CGROUPS / group).mkdir(exist_ok=True)
    (CGROUPS / group / "memory.max").write_text(str(most_bytes))
    return ["sh", "-c", 'echo $$ >"$0/cgroup.procs"; exec "$@"', CGROUPS / group]


@pytest.mark.parametrize("nic", ["soft", "rxe:rxe0"])
def test_registered_memory_is_charged_to_its_container_which_dies_of_too_much(nic):
    router = f"router-{nic[:3]}"
    with Host(Path("tools/installed")) as host:
        host.run(*inside(router), host.tree / "bin/freeflow", "up", "--nic", nic)
        before = int((CGROUPS / router / "memory.peak").read_text())
        box = inside("box", 96 * MIB)
        for kind in ["private", "shared"]:
            assert findings(host.start([*box, PEER, f"fill-{kind}", 32])) == {"mebibytes": 32}
            status, output = outcome(host.start([*box, PEER, f"fill-{kind}", 256]))
            assert status == 128 + signal.SIGKILL or "Cannot allocate memory" in output, output
        assert int((CGROUPS / router / "memory.peak").read_text()) < before + 16 * MIB
        for pid in [host.router_pid(), host.orchestrator_pid()]:
            assert Path(f"/proc/{pid}/oom_score_adj").read_text() == "-999\n"
        finish(host.start(["ibv_devinfo"]))
