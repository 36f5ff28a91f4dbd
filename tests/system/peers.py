"""Drives tests/programs/peer."""

import json
from pathlib import Path

from tests.system.idle import idle
from tools.harness.host import finish

PEER = Path("tests/programs/peer").absolute()
# Before a test program, this puts its buffers in files on a disk, which soft relays.
RELAYED = ("env", "TEST_BUFFER_FOLDER=/var/tmp")


def introduce(peers):
    """Gives each of two peers the other's line, and returns both lines once they are ready."""
    lines = [peer.stdout.readline() for peer in peers]
    for peer, line in zip(peers, reversed(lines), strict=True):
        peer.stdin.write(line)
        peer.stdin.flush()
    for peer in peers:
        # Unbuffered, since finish() would not see what a buffer had read ahead.
        assert peer.stdout.buffer.raw.read(6) == b"ready\n", lines
    return lines


def connect_across(hosts, roles, *arguments, subnet="10.77.1", wrappers=((), ())):
    """Starts a role on each host, in a container that is named after it. Returns both peers and
    their lines once they are ready."""
    peers = [
        host.start(
            [*wrapper, PEER, role, *arguments], ip=f"{subnet}.{number}", name=f"{role}-{subnet}"
        )
        for number, (host, role, wrapper) in enumerate(zip(hosts, roles, wrappers, strict=True), 1)
    ]
    return peers, introduce(peers)


def connect(host, first, second, *arguments, **options):
    """The same on one host, without the lines."""
    return connect_across([host, host], [first, second], *arguments, **options)[0]


def findings(peer):
    lines = [line for line in finish(peer).splitlines() if not line.startswith("freeflow:")]
    words = lines[-1].split()
    return {name: int(value) for name, value in (word.split("=") for word in words)}


def ask(peer):
    print(file=peer.stdin, flush=True)
    return int(peer.stdout.buffer.raw.readline())


def paths(host):
    """Of the RC QPs: the container, the data path, and why."""
    listed = json.loads(finish(host.freeflow("connections", "--json")))["connections"]
    return {
        (c["container"], c["datapath"], c["datapath_reason"]) for c in listed if c["type"] == "RC"
    }


def program_pid(container):
    return int(Path(f"/proc/{container.pid}/task/{container.pid}/children").read_text())


def check_isolation(red_host, blue_host):
    """Each end names the other's QP, and each tenant has a container at the other's address."""
    for host, tenant, ip in [(red_host, "red", "10.77.1.2"), (blue_host, "blue", "10.77.1.1")]:
        idle(host, ip=ip, tenant=tenant)
    intruder = red_host.start([PEER, "intrude"], ip="10.77.1.1", tenant="red")
    victim = blue_host.start([PEER, "victim"], ip="10.77.1.2", tenant="blue")
    introduce([intruder, victim])
    local_protection, remote_access, retry_exceeded = 4, 10, 12
    assert findings(intruder) == {
        "by_qp": retry_exceeded,
        "by_rkey": remote_access,
        "by_lkey": local_protection,
    }
    assert findings(victim) == {"quiet": 1, "changed_bytes": 0}
