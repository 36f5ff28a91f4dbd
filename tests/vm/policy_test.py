"""A virtual machine is one more container, and its guest's root is not trusted."""

from functools import partial
from pathlib import Path

import pytest

from tests.system.conftest import TREE
from tests.system.idle import answers, idle, outcome
from tests.system.marks import slow, soft_only
from tests.system.peers import PEER, findings, introduce, paths
from tests.system.restart_test import restart
from tests.system.transfer import Transfer
from tests.vm.guests import GUEST_IP, PROGRAMS, GuestTransfer, new_address, run_perftest, run_rping
from tools.harness import perftest
from tools.harness.cluster import Cluster
from tools.harness.host import Host, finish
from tools.harness.virtual_machine import VirtualMachine

pytestmark = soft_only

# Random bytes, and frames with random numbers after a sound greeting. The router writes to the
# pages that they name, so those are in the first MiB, which Linux leaves unused, or past the RAM.
GARBAGE = r"""
import glob, os, random
names = glob.glob("/sys/class/virtio-ports/*/name")
(name,) = (name for name in names if "freeflow" in open(name).read())
port = os.open("/dev/" + name.split("/")[-2], os.O_WRONLY)
def field(number, data):
    return bytes([number << 3 | 2, len(data)]) + data
def send(frame):
    escaped = frame.replace(b"\xdb", b"\xdb\xdd").replace(b"\xc0", b"\xdb\xdc")
    os.write(port, b"\xc0" + escaped + b"\xc0")
random.seed(1)
for turn in range(3000):
    if turn % 30 == 0:
        os.write(port, random.randbytes(2000))
        send(field(1, b"\x08\x01"))
    kind = random.choice([0, 0, random.randrange(60)])
    body = bytes(random.choice([4, 4, 8, 24]))
    past = [random.randrange(128, 256), random.randrange(128, 256), random.randrange(32, 64)]
    page = bytes(random.choice([[random.randrange(16, 112)], past]))
    memory = b"\x10\x80\x60" + field(3, page) + field(4, b"\x03")
    packet = bytes([1, 0, kind, 0, 0, 0, 0, 0]) + body
    send(field(2, bytes([8, turn % 100, 16, 1]) + field(3, packet) + field(4, memory)))
"""


@pytest.fixture
def policy(host):
    yield lambda text: host.apply(
        f"{{unknown_tenants: allow, tenants: [{{name: default, {text}}}]}}"
    )
    host.apply("{unknown_tenants: allow, tenants: []}")


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ("-incoming defer", "cannot migrate"),
        ("-device virtio-balloon-pci", "without ballooning"),
        ("--m 1G,slots=2,maxmem=4G", "hot-plugging"),
        ("-M q35,memory-backend=mine", "FreeFlow provides the guest's RAM"),
        ("-accel tcg,thread=single", "atomics are not atomic"),
    ],
)
def test_what_a_guest_cannot_have_is_refused_by_name(host, flags, complaint):
    status, output = outcome(
        host.freeflow("vm", "--ip=auto", "--", "qemu-system-x86_64", *flags.split())
    )
    assert (status, complaint in output) == (125, True), output


def test_qemus_own_complaint_and_status_are_passed_on(host):
    status, output = outcome(
        host.freeflow("vm", "--ip=10.77.9.9", "--", "qemu-system-x86_64", "-nonsense")
    )
    assert (status, output) == (1, "qemu-system-x86_64: -nonsense: invalid option\n")
    assert "start this machine with `freeflow vm`" in outcome(host.freeflow("agent"))[1]


@slow
def test_it_does_not_go_direct(host, guest, policy):
    policy("datapath: direct")
    transfer = GuestTransfer(host, guest, guest_sends=True)
    assert ("guest", "routed", "a virtual machine has no direct path") in paths(host)
    transfer.assert_it_ends_whole()


@slow
def test_a_rule_cuts_a_connection_and_ip(host, guest, policy):
    transfer = GuestTransfer(host, guest, guest_sends=True)
    assert answers(host, GUEST_IP, ip=new_address())
    policy(f"rules: [{{action: deny, from: {GUEST_IP}}}, {{action: deny, to: {GUEST_IP}}}]")
    transfer.assert_it_was_stopped()
    assert not answers(host, GUEST_IP, ip=new_address())


@slow
def test_a_rate_and_a_quota_hold(host, guest, policy):
    policy("containers: [{name: guest, rate: 1Gbit, quota: {memory: 64MiB}}]")
    output = run_perftest(host, guest, "ib_write_bw", "-F", "-D", 8, "--report_gbits")
    assert perftest.rows(output)[0]["BW average[Gb/sec]"] == pytest.approx(1, rel=0.03)
    assert "quota" in outcome(guest.start([PEER, "obey", 100]))[1]


@slow
def test_the_guest_cannot_send_as_another(host, guest):
    other = new_address()
    container = idle(host, ip=other)

    def is_heard(change, undo):
        def datagrams():
            return Path(f"/proc/{container.pid}/net/snmp").read_text().split("Udp:")[2].split()[1]

        knock = f"timeout 2 bash -c 'echo >/dev/udp/{other}/9; : </dev/tcp/{other}/9'"
        before = datagrams()
        guest.run("sh", "-c", f"{change} && {{ {knock}; {undo}; }}")
        return datagrams() != before

    assert is_heard(":", ":")
    address = f"10.77.1.99 dev freeflow0; ip route add {other} dev freeflow0 src 10.77.1.99"
    assert not is_heard(f"ip address add {address}", "ip address del 10.77.1.99/32 dev freeflow0")
    mac = guest.run("cat", "/sys/class/net/freeflow0/address").strip()
    change = "ip link set freeflow0 address"
    assert not is_heard(f"{change} 02:00:00:00:00:01", f"{change} {mac}")


@slow
def test_a_restart_needs_nothing_of_a_paused_guest(host, guest):
    program = guest.start([PEER, "last"])
    assert program.stdout.buffer.raw.read(6) == b"ready\n"
    guest.ask_qemu("stop")
    restart(host)
    guest.ask_qemu("cont")
    assert finish(program, text="\n").split() == ["failures=0", "bytes=24"]
    transfer = GuestTransfer(host, guest, guest_sends=True)
    for _ in range(5):
        restart(host)
        transfer.assert_it_moves(20)
    transfer.assert_it_ends_whole()


@slow
def test_garbage_harms_only_its_guest(host, guest):
    router, bystander = host.router_pid(), Transfer([host, host], tenant="bystander")
    proxy = Path(f"/proc/{guest.child('freeflow-proxy')}/status").read_text()
    assert ("Uid:\t0" in proxy, "CapEff:\t0000000000000000" in proxy) == (False, True)
    guest.stop_agent()
    assert "start `freeflow agent`" in outcome(guest.start(["true"]))[1]
    guest.run("python3", "-c", GARBAGE)
    bystander.assert_it_ends_whole()
    assert host.router_pid() == router
    guest.start_agent()
    GuestTransfer(host, guest, guest_sends=True).assert_it_ends_whole()


@slow
def test_two_tenants_guests_with_one_address_see_nothing_of_each_other(host, guest):
    with VirtualMachine(host, PROGRAMS, tenant="blue", ip=GUEST_IP) as blue:
        transfers = [GuestTransfer(host, guest, False), GuestTransfer(host, blue, False, "blue", 2)]
        for transfer in transfers:
            transfer.assert_it_moves()
        for transfer in transfers:
            transfer.assert_it_ends_whole()
        intruder, victim = guest.start([PEER, "intrude"]), blue.start([PEER, "victim"])
        introduce([intruder, victim])
        assert 0 not in findings(intruder).values()
        assert findings(victim) == {"quiet": 1, "changed_bytes": 0}


@slow
def test_a_guest_reaches_a_container_on_another_host_and_does_not_migrate_there():
    with Cluster(TREE) as cluster:
        here, there = cluster.hosts
        with VirtualMachine(here, PROGRAMS, name="guest", ip=GUEST_IP) as guest:
            for guest_sends in [True, False]:
                GuestTransfer(there, guest, guest_sends).assert_it_ends_whole()
            assert perftest.rows(run_perftest(there, guest, "ib_read_bw", "-F"))
            _, complaint = outcome(here.freeflow("migrate", "guest", "--to", there.address))
            assert "it is a virtual machine" in complaint


@slow
def test_an_ordinary_user_runs_a_guest_with_ipv6():
    with (
        Host(TREE, unprivileged=True) as host,
        VirtualMachine(host, name="guest", ip="fd00::1") as guest,
    ):
        assert answers(host, "fd00::1", ip="fd00::2")
        run_rping(host, guest.start, "guest", "fd00::1", partial(host.start, ip="fd00::3"))
