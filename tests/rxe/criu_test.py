"""CRIU moves running processes between two hosts. It runs in the guest, whose kernel suits CRIU."""

import json
import secrets
import signal
import subprocess
from pathlib import Path

import pytest

from tests.system.across import check_rping, check_write_bw
from tests.system.idle import outcome
from tests.system.marks import SANITIZED_HEAP, long_on_softroce
from tests.system.transfer import Transfer
from tools.harness.host import Host, finish, wait_for_listener, wait_until

TREE = Path("tools/installed")
RECEIVER = "default-count-in"


@pytest.fixture(scope="module")
def lasting_hosts(tmp_path_factory):
    """On the guest's loopback."""
    folder = tmp_path_factory.mktemp("etcd")
    (folder / "token").write_text(secrets.token_hex(32))
    flags = ["--store=etcd://127.0.0.1", f"--token-file={folder}/token", "--accept-processes"]
    with subprocess.Popen(["etcd"], cwd=folder, stderr=subprocess.DEVNULL) as member:
        try:
            wait_for_listener(member, 2379)
            with Host(TREE) as first, Host(TREE) as second:
                for number, host in enumerate([first, second]):
                    place = [f"--advertise=127.0.0.{number + 2}", f"--name=host{number}"]
                    finish(host.freeflow("up", "--mode=lowcpu", *place, *flags))
                yield first, second
        finally:
            member.kill()


@pytest.fixture
def hosts(lasting_hosts):
    yield lasting_hosts
    for host in lasting_hosts:
        host.end_processes()
    wait_until(lambda: not lasting_hosts[0].status()["containers"], "the containers to go")


def migrate(hosts, name, to, may_end=False):
    """A program that stops by itself `may_end` as soon as it has moved. The caller checks how."""
    output = finish(hosts[0].freeflow("migrate", name, f"--to=host{to}", "--criu", "--json"))
    result = json.loads(output[output.index("{") :])
    assert result["blackout_ns"] == result["criu_ns"] + result["freeflow_ns"]
    assert min(result["criu_ns"], result["freeflow_ns"], result["image_bytes"]) > 0
    assert "CRIU is freezing" in output

    def has_arrived():
        container = hosts[0].container(name)
        return may_end if container is None else container["host"] == f"host{to}"

    wait_until(has_arrived, "the container")


@pytest.mark.skipif(SANITIZED_HEAP, reason="CRIU cannot dump a sanitizer's terabytes of shadow")
def test_each_message_and_atomic_counts_once_as_a_process_moves_there_and_back(hosts):
    """The sender is asked for its progress through its standard streams."""
    transfer = Transfer(hosts)
    for to in [1, 0]:
        migrate(hosts, "default-count-out", to)
        transfer.assert_it_moves(10)
    transfer.assert_it_ends_whole()


@long_on_softroce
def test_stock_write_bw_runs_across_a_move(hosts):
    """The server waits on its TCP connection, so that has moved too."""
    check_write_bw(hosts, lambda _: migrate(hosts, "server", 1, may_end=True), moves=1, seconds=20)


@long_on_softroce
def test_stock_rping_runs_across_a_move(hosts):
    check_rping(hosts, lambda _: migrate(hosts, "server", 1, may_end=True), moves=1, pings=1500)


def test_a_process_that_criu_cannot_dump_goes_on_where_it_was(hosts):
    """It holds a socket that leads outside."""
    script = (
        "import os, socket, sys; s = socket.socket(socket.AF_UNIX); s.connect(sys.argv[1]); "
        "s.set_inheritable(True); os.execv(sys.argv[2], sys.argv[2:])"
    )
    outside = hosts[1].folder / "orchestrator.sock"
    transfer = Transfer(hosts, wrapper=["python3", "-c", script, outside])
    status, output = outcome(hosts[0].freeflow("migrate", RECEIVER, "--to=host0", "--criu"))
    assert (status, "stays where it is: CRIU cannot dump" in output) == (1, True), output
    transfer.assert_it_moves(10)
    transfer.assert_it_ends_whole()


@long_on_softroce
def test_signals_and_the_exit_status_follow_a_process(hosts):
    script = "trap 'exit 7' USR1; echo up; read -r _"
    shell = hosts[0].start(["sh", "-c", script], name="shell", ip="auto")
    assert shell.stdout.readline() == "up\n"
    migrate(hosts, "shell", 1)
    shell.send_signal(signal.SIGUSR1)
    assert shell.wait(60) == 7
    wait_until(lambda: not hosts[0].container("shell"), "the container to go")
