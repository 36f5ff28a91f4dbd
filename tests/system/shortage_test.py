"""A full disk, a damaged state file, no free descriptors and daemons of another version."""

import json
import os
import random
import resource
import signal
import socket
import struct
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.system.idle import idle, outcome
from tests.system.marks import takes_all_descriptors
from tests.system.transfer import Transfer
from tools.harness.host import Host, finish, wait_until

POLICY = "tenants: [{name: default, quota: {qps: 77}}]"


def exported(host):
    return finish(host.freeflow("export"))


def refusal(process):
    status, output = outcome(process)
    assert status != 0, output
    return output


def kill_orchestrator(host):
    os.kill(host.orchestrator_pid(), signal.SIGKILL)
    wait_until(lambda: host.orchestrator_pid() is None, "the orchestrator's end")


@pytest.fixture
def small_host():
    """Its folder is a file system of 4 MiB."""
    if os.geteuid() != 0:
        pytest.skip("mounting a small disk needs root")
    with Host(Path("tools/installed")) as host:
        host.folder.mkdir()
        mount = 'mount -t tmpfs -o size=4m,mode=711 none "$0"; echo; exec cat'
        command = ["unshare", "--mount", "sh", "-ec", mount, host.folder]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
            assert holder.stdout.readline()
            host.prefix = ["nsenter", f"--target={holder.pid}", "--mount"]
            yield host
            host.end_processes()
            finish(host.freeflow("down"))
            host.prefix = []


def test_a_full_disk_refuses_changes_and_keeps_the_policy_and_running_transfers(small_host):
    host = small_host
    host.apply(POLICY)
    before, backup = exported(host), host.folder / "backup.yaml"
    finish(host.freeflow("export", "-o", backup))
    transfer = Transfer([host, host])
    assert "No space left" in refusal(host.spawn(["cp", "/dev/zero", host.folder / "filler"]))

    large = host.scratch / "large.json"
    large.write_text(json.dumps({"tenants": [{"name": f"t{n}"} for n in range(3000)]}))
    assert "disk is full; free some space" in refusal(host.freeflow("apply", "-f", large))
    for command in [["run", "--", "true"], ["export", "-o", backup]]:
        output = refusal(host.freeflow(*command))
        assert "No space left" in output or "disk is full" in output, output
    assert finish(host.spawn(["cat", backup])) == before
    transfer.assert_it_moves()

    finish(host.spawn(["rm", host.folder / "filler"]))
    finish(host.start(["ibv_devinfo"]))
    transfer.assert_it_ends_whole()
    finish(host.freeflow("down"))
    finish(host.freeflow("up"))
    assert exported(host) == before


def test_a_host_whose_first_start_finds_the_disk_full_starts_once_there_is_room(small_host):
    host = small_host
    outcome(host.spawn(["cp", "/dev/zero", host.folder / "filler"]))
    assert "full" in refusal(host.freeflow("up"))
    finish(host.spawn(["rm", host.folder / "filler"]))
    finish(host.start(["ibv_devinfo"]))


def test_a_damaged_state_file_is_named_and_kept_and_never_gives_another_policy(host):
    host.apply(POLICY)
    before = exported(host)
    container = idle(host, name="kept")
    kill_orchestrator(host)
    state, log = host.folder / "state.db", host.folder / "state.db-wal"
    sound = {file: file.read_bytes() for file in (state, log)}
    whole = sound[state]

    def flipped(data, at):
        return data[:at] + bytes([data[at] ^ 0x10]) + data[at + 1 :]

    chance = random.Random(1)
    used = [at for at, byte in enumerate(whole) if byte]
    damages = [
        *({state: data, log: b""} for data in [b"", whole[:4096], chance.randbytes(len(whole))]),
        *(
            {state: flipped(whole, whole.rindex(word)), log: b""}
            for word in [b"policy", b"default"]
        ),
        *({state: flipped(whole, at), log: b""} for at in chance.sample(used, 40)),
        *({log: flipped(sound[log], at)} for at in [0, 40, 100]),
    ]
    refused = 0
    for damage in damages:
        for file, data in {**sound, **damage}.items():
            file.write_bytes(data)
        status, output = outcome(host.freeflow("up"))
        if status == 0:
            assert exported(host) == before
            kill_orchestrator(host)
        else:
            assert f"{state} is damaged" in output or "later FreeFlow" in output, output
            assert state.read_bytes() == damage[state]
            refused += 1
    assert refused >= 5

    for file in sound:
        file.unlink(missing_ok=True)
    host.apply(before)
    assert host.container("kept") and exported(host) == before
    finish(container, text="\n")


@contextmanager
def no_free_descriptor(pid):
    def has_hung_up():
        """On each caller that has gone, which would free a descriptor later."""
        sockets = subprocess.check_output(["ss", "-xpH", "state", "established"], text=True)
        own = (line.split() for line in sockets.splitlines() if f"pid={pid}," in line)
        return all(words[-2] != "0" for words in own)

    wait_until(has_hung_up, "the daemon to be at rest")
    limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    taken = set(map(int, os.listdir(f"/proc/{pid}/fd")))
    gap = min(set(range(len(taken) + 1)) - taken)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (gap, limits[1]))
    try:
        yield
    finally:
        resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)


@takes_all_descriptors
def test_a_router_with_no_free_descriptor_says_so_and_its_transfers_go_on(host):
    transfer = Transfer([host, host])
    late = host.start(["sh", "-c", "echo; read -r _; ibv_devinfo"])
    late.stdout.readline()
    router = host.router_pid()
    with no_free_descriptor(router):
        for command in [["status"], ["run", "--", "true"]]:
            assert "the router has no free descriptors" in refusal(host.freeflow(*command))
        assert "the router has no free descriptors" in late.communicate("\n", timeout=60)[0]
        transfer.assert_it_moves()
    finish(host.start(["ibv_devinfo"]))
    transfer.assert_it_ends_whole()
    assert host.router_pid() == router


@takes_all_descriptors
def test_an_orchestrator_with_no_free_descriptor_says_so_and_frees_no_claim(host):
    host.apply(POLICY)
    before = exported(host)
    container = idle(host, name="kept")
    with no_free_descriptor(host.orchestrator_pid()):
        assert "the orchestrator has no free descriptors" in refusal(host.freeflow("export"))
    assert exported(host) == before
    assert "has a container named kept" in refusal(host.start(["true"], name="kept"))
    finish(container, text="\n")


def test_daemons_tell_a_command_of_another_version_so_and_change_nothing(host):
    host.apply(POLICY)
    before = exported(host)
    transfer = Transfer([host, host])
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as router:
        router.connect(str(host.folder / "router.sock"))
        for op in ["status", "join", "attach", "hand_over"]:
            router.send(json.dumps({"version": 2, "op": op}).encode())
            assert "the router is of another version" in json.loads(router.recv(4096))["error"]
    with socket.socket(socket.AF_UNIX) as orchestrator:
        orchestrator.connect(str(host.folder / "orchestrator.sock"))
        apply_nothing_as_version_2 = b"\x08\x02\x2a\x00"
        orchestrator.sendall(struct.pack("<I", 4) + apply_nothing_as_version_2)
        assert b"the orchestrator is of another version" in orchestrator.recv(4096)
    assert exported(host) == before
    transfer.assert_it_ends_whole()
