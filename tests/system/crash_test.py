"""Programs and routers that die."""

import errno
import os
import select
import signal
import socket
import time
from contextlib import suppress
from pathlib import Path

import pytest

from tests.system.peers import PEER, connect, findings, program_pid
from tools.harness.host import STOCK_PORT, finish, wait_for_listener, wait_until

FLUSHED = 5
RETRY_EXCEEDED = 12
HELD = ["contexts", "pds", "cqs", "qps", "regions", "registered_bytes"]


def router_holdings(pid):
    """How many sockets, namespaces and memory files it has open, and how many it has mapped."""
    files = []
    for fd in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):  # it has just been closed
            files.append(os.readlink(fd))
    held = [name for name in files if any(kind in name for kind in ["socket:", "net:", "memfd:"])]
    return len(held), Path(f"/proc/{pid}/maps").read_text().count("memfd:")


def test_the_peer_of_a_killed_program_gets_retry_exceeded_and_the_router_keeps_nothing(host):
    finish(host.freeflow("up"))
    router = host.router_pid()
    at_rest = (3, 0)  # its listener, and the orchestrator's socket twice
    stream, sleeper = connect(host, "stream", "sleep")
    assert min(router_holdings(router)) > 3
    os.kill(program_pid(sleeper), signal.SIGKILL)
    assert findings(stream) == {
        "first": RETRY_EXCEEDED,
        "misordered": 0,
        "later_not_flushed": 0,
        "fatal": 0,
    }
    assert sleeper.wait() == 128 + signal.SIGKILL
    wait_until(lambda: router_holdings(router) == at_rest, "all that it took to go")


def test_a_killed_sender_frees_all_it_held_though_its_container_lives_on(host):
    script = f"{PEER} stream <&0 & echo $! >pid; wait; exec sleep 600"
    sender = host.start(["bash", "-c", script], name="sender")
    receiver = host.start([PEER, "sleep"])
    lines = [peer.stdout.readline() for peer in (receiver, sender)]
    for peer, line in zip((sender, receiver), lines, strict=True):
        print(line, file=peer.stdin, flush=True)
    assert sender.stdout.readline() == "ready\n"
    assert all(host.container("sender")[what] > 0 for what in HELD)
    os.kill(int((host.scratch / "pid").read_text()), signal.SIGKILL)
    wait_until(lambda: not any(host.container("sender")[what] for what in HELD), "the release")


def test_killing_freeflow_run_ends_its_program(host):
    stream, sleeper = connect(host, "stream", "sleep")
    sleeper.kill()
    assert findings(stream)["first"] == RETRY_EXCEEDED
    wait_until(lambda: not host.status()["containers"], "the containers to go")


@pytest.mark.parametrize("how", ["kill"] * 5 + ["down"])
def test_without_a_router_programs_get_a_fatal_event_and_flushed_requests(host, how):
    stream, sleeper = connect(host, "stream", "sleep")
    if how == "kill":
        os.kill(host.router_pid(), signal.SIGKILL)
    else:
        finish(host.freeflow("down"))
    assert findings(stream) == {
        "first": FLUSHED,
        "misordered": 0,
        "later_not_flushed": 0,
        "fatal": 1,
    }
    assert findings(sleeper) == {"unflushed": 0, "fatal": 1, "next_wait": -1, "new_pd": errno.EIO}


def test_an_idle_container_attaches_to_a_new_router(host):
    script = "echo up; read -r; ibv_devinfo; echo done; read -r; exec ibv_rc_pingpong -g 1"
    idle = host.start(["bash", "-c", script], ip="10.77.0.1", name="idle")
    assert idle.stdout.readline() == "up\n"
    os.kill(host.router_pid(), signal.SIGKILL)
    print(file=idle.stdin, flush=True)
    assert "cannot reach the router" in "".join(iter(idle.stdout.readline, "done\n"))

    finish(host.freeflow("up"))
    wait_until(lambda: host.container("idle"), "the container to attach")
    print(file=idle.stdin, flush=True)
    wait_for_listener(idle, STOCK_PORT)
    client = host.start(["ibv_rc_pingpong", "-g", "1", "10.77.0.1"], ip="10.77.0.2")
    assert "1000 iters in" in finish(client)


@pytest.mark.parametrize(
    ("daemon", "kind"), [("router", socket.SOCK_SEQPACKET), ("orchestrator", socket.SOCK_STREAM)]
)
def test_up_replaces_a_killed_daemon_whose_socket_is_still_open(host, daemon, kind):
    finish(host.freeflow("up"))
    pid_of = getattr(host, f"{daemon}_pid")
    before = pid_of()
    os.kill(before, signal.SIGKILL)
    path = host.folder / f"{daemon}.sock"
    path.unlink()
    with socket.socket(socket.AF_UNIX, kind) as lingering:
        lingering.bind(str(path))
        lingering.listen()
        up = host.freeflow("up")
        assert select.select([lingering], [], [], 60)[0]
        time.sleep(0.5)
    finish(up)
    assert pid_of() not in (None, before)
    assert "rxe_ff0" in finish(host.start(["ibv_devices"]))
