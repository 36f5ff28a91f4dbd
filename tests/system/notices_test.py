"""FreeFlow says when it has refused a verb, and when a program has not used it."""

from pathlib import Path

from tests.system.idle import outcome
from tests.system.monitoring import samples, serve_metrics
from tools.harness.host import finish

UNUSED = "made an RDMA QP, but sent and received nothing"
MAKE_A_QP = """
import os
from pyverbs.cq import CQ
from pyverbs.device import Context
from pyverbs.pd import PD
from pyverbs.qp import QP, QPCap, QPInitAttr
device = Context(name="rxe_ff0")
cq = CQ(device, 4)
qp = QP(PD(device), QPInitAttr(qp_type=2, scq=cq, rcq=cq, cap=QPCap()))
"""
# As a hostile library would: abi::ReportRefusal, for each error from 1 to 40.
FORGE_REPORTS = r"""
import os, socket, struct
os.chdir(os.environ["FREEFLOW_CONTAINER"])
with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as router:
    router.connect("socket")
    for error in range(1, 41):
        router.send(struct.pack("HHIIi192s", 1, 52, 0, 999, error, b"\x1b[2J\n\xff" * 40))
        assert router.recv(4096)[:4] == bytes(4)
print("done", flush=True)
input()
"""


def python(host, script, **options):
    return host.start(["/usr/bin/python3", "-c", script], **options)


def test_a_program_that_ends_with_its_qp_unused_is_told_once(host):
    leaves_it_open = MAKE_A_QP + "import ctypes; ctypes.CDLL(None).exit(0)"
    forks = MAKE_A_QP + "import ctypes; os.wait() if os.fork() else ctypes.CDLL(None).exit(0)"
    for script in [MAKE_A_QP, leaves_it_open, forks]:
        assert finish(python(host, script)).count(UNUSED) == 1
    assert UNUSED not in finish(host.start(["ibv_devinfo"]))


def test_a_program_that_only_receives_or_is_only_read_or_written_is_not(host):
    for words in ["ib_write_bw", "ib_read_bw", "ib_send_bw", "ib_send_bw -c UD -s 64"]:
        assert "freeflow:" not in "".join(host.run_pair([*words.split(), "-n", 10]))


def test_a_refused_verb_is_in_the_metrics_and_outlasts_its_container_in_the_status(host):
    address, _ = serve_metrics(host)
    host.apply("tenants: [{name: default, quota: {qps: 1}}]")
    twice = "for n in 1 2; do ibv_rc_pingpong -g 1; done 2>/dev/null; echo done; read -r _"
    first = python(host, MAKE_A_QP + "print(flush=True); input()")
    first.stdout.readline()
    second = host.start(["sh", "-c", twice], name="second")
    assert second.stdout.readline() == "done\n"
    [(series, count)] = [item for item in samples(address).items() if "refused_verbs" in item[0]]
    assert count == 2 and all(w in series for w in ['"second"', '"ibv_create_qp"', '"ENOMEM"'])
    outcome(second)
    [refusal] = host.status()["hosts"][0]["refusals"]
    assert (refusal["container"], refusal["count"]) == ("second", 2)
    assert "quota of QPs" in refusal["cause"] and refusal["cause"] in finish(
        host.freeflow("status")
    )


def test_a_container_that_forges_refusals_pushes_out_no_others_and_reaches_no_terminal(host):
    address, _ = serve_metrics(host)
    outcome(host.start(["ibv_rc_pingpong", "-r", 10**6], name="honest"))
    forger = python(host, FORGE_REPORTS, name="forger")
    assert forger.stdout.readline() == "done\n"
    refusals = host.status()["hosts"][0]["refusals"]
    assert [one["container"] for one in refusals] == ["honest"] + ["forger"] * 4
    assert refusals[-1]["cause"] == "?[2J??" * 32
    counts = [count for series, count in samples(address).items() if "refused_verbs" in series]
    assert (len(counts), sum(counts)) == (17, 40)


def test_a_program_with_its_own_libibverbs_is_told_the_fix_and_that_works(host):
    # As auditwheel bundles it, for a library that uses it.
    for name in ["libibverbs.so.1", "librdmacm.so.1"]:
        stock = Path("/usr/lib/x86_64-linux-gnu", name).read_bytes()
        copy = host.scratch / name.replace("libibverbs.so.1", "libibverbs-0a.s")
        copy.write_bytes(stock.replace(b"libibverbs.so.1\0", b"libibverbs-0a.s\0"))
    script = """
import ctypes
ctypes.CDLL("./libibverbs-0a.s")
count = ctypes.c_int()
ctypes.CDLL("./librdmacm.so.1").rdma_get_devices(ctypes.byref(count))
print(count.value)"""
    output = finish(python(host, script))
    assert output.endswith("\n0\n") and "LD_PRELOAD=libibverbs.so.1" in output
    fixed = ["env", "LD_PRELOAD=libibverbs.so.1", "/usr/bin/python3", "-c", script]
    assert finish(host.start(fixed)) == "1\n"
