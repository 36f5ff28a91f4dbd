"""Drives tests/programs/peer."""

from pathlib import Path

from tools.harness.host import finish

PEER = Path("tests/programs/peer").absolute()


def connect(host, first, second, subnet="10.77.1"):
    """Starts two roles in containers that are named after them, and waits until both are ready."""
    peers = [
        host.start([PEER, role], ip=f"{subnet}.{number}", name=f"{role}-{subnet}")
        for number, role in enumerate([first, second], 1)
    ]
    lines = [peer.stdout.readline() for peer in peers]
    for peer, line in zip(peers, reversed(lines), strict=True):
        peer.stdin.write(line)
        peer.stdin.flush()
    for peer in peers:
        # Unbuffered, since finish() would not see what a buffer had read ahead.
        assert peer.stdout.buffer.raw.read(6) == b"ready\n"
    return peers


def findings(peer):
    words = finish(peer, 120).splitlines()[-1].split()
    return {name: int(value) for name, value in (word.split("=") for word in words)}


def program_pid(container):
    return int(Path(f"/proc/{container.pid}/task/{container.pid}/children").read_text())
