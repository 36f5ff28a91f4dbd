"""What others on the hosts' network can see and do, and a member that has lost its memory."""

import os
import signal
import sys
import textwrap

import pytest

from tests.system.idle import answers, idle, outcome, reaches
from tests.system.transfer import Transfer
from tools.harness.host import finish, wait_until
from tools.harness.network import Namespace

# Sends 20,000 bytes of frames to the first host, for the network of that number.
BROADCASTER = r"""
    import socket, sys
    out = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    frame = (b"\xff" * 6 + b"\2" * 6 + b"\x88\xb5").ljust(1000)
    for vni in [int(sys.argv[1])] * 20:
        out.sendto(b"\x08\0\0\0" + (vni << 8).to_bytes(4) + frame, ("192.0.2.1", 7460))
"""
# Prints how many packets were large, and how many showed ibv_rc_pingpong's payload.
SNIFFER = """
    import select, socket, sys
    tap = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(3))
    tap.bind(("eth0", 0))
    print(flush=True)
    large = plain = 0
    while tap in select.select([tap, sys.stdin], [], [])[0]:
        packet = tap.recv(1 << 17)
        large += len(packet) > 4096
        plain += b"{" * 64 in packet
    print(large, plain)
"""


def plain_packets(hosts):
    sniffer = hosts[0].spawn([sys.executable, "-c", textwrap.dedent(SNIFFER)])
    assert sniffer.stdout.buffer.raw.readline() == b"\n"
    hosts[0].run_pair(["ibv_rc_pingpong", "-g", 1, "-s", 65536, "-n", 50], client_host=hosts[1])
    large, plain = map(int, finish(sniffer, text="\n").split())
    assert large > 0
    return plain


def test_data_is_encrypted_unless_both_hosts_say_otherwise(cluster):
    for host in cluster.hosts:
        assert plain_packets(cluster.hosts) == 0
        finish(host.freeflow("down"))
        cluster.join(host, "--no-encryption")
        cluster.wait_for_links()
    assert plain_packets(cluster.hosts) > 0


def test_data_that_is_altered_on_the_way_is_noticed_and_sent_again(hosts):
    transfer = Transfer(hosts)
    log = hosts[1].folder / "router.log"
    # A veth checks no checksum.
    alter = "ip saddr 192.0.2.1 ip protocol tcp ip length > 1000 @th,6400,32 set 0x12345678"
    hosts[1].namespace.drop(alter, verdict="accept")
    wait_until(lambda: "altered on the way" in log.read_text(), "the router to notice")
    hosts[1].namespace.drop()
    transfer.assert_it_moves()
    transfer.assert_it_ends_whole()


def bytes_received(container):
    with open(f"/proc/{container.pid}/net/dev") as table:
        return next(int(line.split()[1]) for line in table if "eth0" in line)


def masqueraded(host):
    """A network behind the host, as a container engine makes it."""
    inner = Namespace(host.namespace)
    host.namespace.shell(
        f"""
        ip link add engine up type veth peer eth0 netns {inner.pid}
        ip address add 198.51.100.1/24 dev engine
        echo 1 >/proc/sys/net/ipv4/ip_forward
        nft 'table ip engine {{ chain out {{ type nat hook postrouting priority srcnat
          ip saddr 198.51.100.2 masquerade; }}; }}'
        """
    )
    inner.shell("ip address add 198.51.100.2/24 dev eth0; ip link set eth0 up")
    inner.shell("ip route add default via 198.51.100.1")
    return inner


@pytest.mark.parametrize("behind_a_member", [False, True])
def test_vxlan_is_taken_from_members_only(lasting_cluster, hosts, behind_a_member):
    target = idle(hosts[0], ip="10.77.0.1")
    idle(hosts[1], ip="10.77.0.2")
    vni = lasting_cluster.etcd.listing().split("/networks/")[1].split()[0]
    send = [sys.executable, "-c", textwrap.dedent(BROADCASTER), vni]
    stranger = (
        masqueraded(hosts[1]) if behind_a_member else lasting_cluster.switch.plug("192.0.2.77")
    )
    stranger.shell("bash -c ': </dev/tcp/192.0.2.1/9' 2>&1 | grep refused")
    before = bytes_received(target)
    stranger.run(send)
    hosts[1].namespace.run(send)
    wait_until(lambda: bytes_received(target) >= before + 20_000, "the member's frames")
    assert bytes_received(target) < before + 30_000
    stranger.close()


def test_a_quarantine_stops_ip_between_hosts_and_goes_along_with_a_migration(hosts):
    rules = "[{action: deny, from: 10.77.0.1}, {action: deny, to: 10.77.0.1}, {action: allow}]"
    hosts[0].apply(f"tenants: [{{name: default, rules: {rules}}}]")
    idle(hosts[1], ip="10.77.0.2")
    suspect = hosts[0].start(["bash"], ip="10.77.0.1", name="suspect")
    assert answers(hosts[0], "10.77.0.2", ip="10.77.0.3")
    assert not reaches(suspect, "10.77.0.2")
    assert not answers(hosts[1], "10.77.0.1", ip="10.77.0.3")
    finish(hosts[0].freeflow("migrate", "suspect", "--to", hosts[1].address))
    assert not reaches(suspect, "10.77.0.2")


def test_after_a_reboot_a_member_runs_nothing_until_it_joins_again_or_leaves(cluster):
    host = cluster.hosts[0]
    host.apply("tenants: [{name: blue}]")

    def reboot():
        for pid in [host.router_pid(), host.orchestrator_pid()]:
            os.kill(pid, signal.SIGKILL)
        wait_until(lambda: host.orchestrator_pid() is None, "the orchestrator's end")
        (host.folder / "flags.json").unlink()

    reboot()
    for command in [["run", "--", "true"], ["up"]]:
        status, output = outcome(host.freeflow(*command))
        assert status != 0
        assert f"--store={cluster.etcd.url}" in output
    cluster.join(host)
    assert "the policy has no tenant default" in outcome(host.start(["true"]))[1]
    reboot()
    finish(host.freeflow("down"))
    finish(host.start(["true"]))
