"""Drives tests/programs/peer."""

from pathlib import Path

from tools.harness.host import finish

PEER = Path("tests/programs/peer").absolute()


def introduce(peers):
    """Gives each of two peers the other's line, and returns both lines once they are ready."""
    lines = [peer.stdout.readline() for peer in peers]
    for peer, line in zip(peers, reversed(lines), strict=True):
        peer.stdin.write(line)
        peer.stdin.flush()
    for peer in peers:
        # Unbuffered, since finish() would not see what a buffer had read ahead.
        assert peer.stdout.buffer.raw.read(6) == b"ready\n"
    return lines


def connect(host, first, second, *arguments, subnet="10.77.1"):
    """Starts two roles in containers that are named after them, and waits until both are ready."""
    peers = [
        host.start([PEER, role, *arguments], ip=f"{subnet}.{number}", name=f"{role}-{subnet}")
        for number, role in enumerate([first, second], 1)
    ]
    introduce(peers)
    return peers


def findings(peer):
    words = finish(peer).splitlines()[-1].split()
    return {name: int(value) for name, value in (word.split("=") for word in words)}


def program_pid(container):
    return int(Path(f"/proc/{container.pid}/task/{container.pid}/children").read_text())


def check_isolation(red_host, blue_host):
    """Each end names the other's QP, and each tenant has a container at the other's address."""
    for host, tenant, ip in [(red_host, "red", "10.77.1.2"), (blue_host, "blue", "10.77.1.1")]:
        host.start(["sh", "-c", "echo up; read -r _"], ip=ip, tenant=tenant).stdout.readline()
    intruder = red_host.start([PEER, "intrude"], ip="10.77.1.1", tenant="red")
    victim = blue_host.start([PEER, "victim"], ip="10.77.1.2", tenant="blue")
    introduce([intruder, victim])
    local_protection, remote_access, retry_exceeded = 4, 10, 12
    assert findings(intruder) == {
        "by_qp": retry_exceeded,
        "by_remote_key": remote_access,
        "by_local_key": local_protection,
    }
    assert findings(victim) == {"quiet": 1, "changed_bytes": 0}
