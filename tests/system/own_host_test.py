"""A container looks like a host with an RDMA NIC, and keeps it however a program is started."""

import os
import shutil
import socket

import pytest

from tests.system.everyday_tools import PORT, check_everyday_tools
from tests.system.idle import idle, outcome
from tools.harness.host import finish, wait_until

BOOT_ID = "/proc/sys/kernel/random/boot_id"
only_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can change its user")


def in_shell(host, script, **options):
    return finish(host.start(["bash", "-ec", script], **{"ip": "10.77.0.1", **options}))


@pytest.mark.parametrize("whose", ["host", "user_host"])
def test_the_usual_tools_see_the_device(request, whose):
    host = request.getfixturevalue(whose)
    host.environment["PATH"] += ":/usr/sbin"
    check_everyday_tools(lambda script: in_shell(host, script))


def test_without_an_address_tools_that_use_libc_see_the_device(user_host):
    script = f"/usr/sbin/ibstatus; rdma link; cd {PORT}; cat state; ls /dev/infiniband"
    output = in_shell(user_host, script, ip=None)
    assert (output.count("ACTIVE"), "uverbs0" in output) == (3, True), output


def test_a_container_has_its_own_name_boot_id_and_interfaces(user_host):
    script = (
        f"hostname; hostname -i; cat {BOOT_ID}; ls /sys/class/net; cat /sys/class/net/eth0/address"
    )
    first = in_shell(user_host, script, name="first").split()
    second = in_shell(user_host, script, name="second", ip="10.77.0.2").split()
    with open(BOOT_ID) as own:
        assert len({first.pop(2), second.pop(2), own.read().strip()}) == 3
    assert first == ["first", "10.77.0.1", "eth0", "lo", "02:ff:0a:4d:00:01"]
    assert in_shell(user_host, "hostname", ip=None).strip() == socket.gethostname()


def test_names_resolve_within_a_tenant_for_as_long_as_their_containers_run(user_host):
    asker = user_host.start(["bash"], ip="10.77.0.1")

    def resolve(name):
        print(f"echo $(getent -s files ahostsv4 {name} | head -1)", file=asker.stdin, flush=True)
        return asker.stdout.readline().split()[:1]

    assert resolve("store") == []
    store = idle(user_host, name="store", ip="10.77.0.2")
    idle(user_host, name="secret", ip="10.77.0.3", tenant="other")
    idle(user_host, name="localhost", ip="10.77.0.4")
    assert [resolve(name) for name in ["store", "secret", "localhost"]] == [
        ["10.77.0.2"],
        [],
        ["127.0.0.1"],
    ]
    finish(user_host.freeflow("restart"))
    outcome(store)
    wait_until(lambda: resolve("store") == [], "the name to go")


@pytest.mark.parametrize("ip", [None, "10.77.0.1"])
@pytest.mark.parametrize(
    "start",
    [
        "env -i /usr/bin/ibv_devices",
        "LD_PRELOAD=libm.so.6 ibv_devices",
        "FREEFLOW_CONTAINER=/another SYSFS_PATH=/another ibv_devices",
        '/usr/bin/python3 -c \'import os; os.posix_spawnp("ibv_devices", ["x"], {}); os.wait()\'',
        "/usr/bin/python3 -c 'import subprocess as s; s.run([\"/usr/bin/ibv_devices\"], env={})'",
        pytest.param("sudo -u nobody ibv_devices", marks=only_root),
        pytest.param("su - nobody -s /bin/sh -c ibv_devices", marks=only_root),
    ],
)
def test_the_nic_outlasts_the_environment(user_host, start, ip):
    user_host.user = None  # root, with a tree that others can read
    user_host.scratch.chmod(0o755)
    assert "rxe_ff0" in in_shell(user_host, start, ip=ip)


def test_an_empty_variable_or_another_freeflow_run_leaves_the_container(host):
    assert "rxe_ff0" not in in_shell(
        host, "FREEFLOW_CONTAINER= SYSFS_PATH= ibv_devices || true", ip=None
    )
    inner = f"{host.tree}/bin/freeflow run --name inner -- printenv FREEFLOW_CONTAINER"
    assert len(set(in_shell(host, f"printenv FREEFLOW_CONTAINER; {inner}", ip=None).split())) == 2


@only_root
def test_a_set_user_id_program_has_the_nic_if_the_host_has_a_preload_file(user_host):
    user_host.user = None
    folder = user_host.scratch
    folder.chmod(0o755)
    os.chmod(shutil.copy("/usr/bin/ibv_devices", folder), 0o4755)
    (folder / "etc").mkdir()
    (folder / "etc/ld.so.preload").touch(0o644)
    run = f"{user_host.tree}/bin/freeflow run --ip auto -- setpriv --reuid=65534 ./ibv_devices"
    script = f"mount -t overlay -o lowerdir=etc:/etc none /etc; {run}"
    assert "rxe_ff0" in user_host.run("unshare", "--mount", "sh", "-ec", script)


def test_hw_counters_count_a_peer_that_is_never_ready(host):
    program = """
from pyverbs.addr import AHAttr, GlobalRoute
from pyverbs.cq import CQ
from pyverbs.device import Context
from pyverbs.pd import PD
from pyverbs.qp import QP, QPAttr, QPCap, QPInitAttr
from pyverbs.wr import SGE, SendWR
device = Context(name="rxe_ff0")
cq = CQ(device, 4)
qp = QP(PD(device), QPInitAttr(qp_type=2, scq=cq, rcq=cq, cap=QPCap()))
route = QPAttr()
route.ah_attr = AHAttr(is_global=1, gr=GlobalRoute(dgid=device.query_gid(1, 7), sgid_index=7))
route.dest_qp_num, route.timeout, route.retry_cnt = qp.qp_num, 18, 7
qp.to_rts(route)
qp.post_send(SendWR(num_sge=1, sg=[SGE(0, 0, 0)]))
while cq.poll()[0] == 0: pass
"""
    counter = f"{PORT}/hw_counters/rnr_nak_retry_err"
    script = f'/usr/bin/python3 -c "$0"; until grep -x 1 {counter}; do sleep .05; done'
    assert finish(host.start(["bash", "-ec", script, program], ip="10.77.0.1"), 60) == "1\n"
