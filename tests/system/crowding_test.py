"""One container cannot take what the router and the other containers need."""

import resource
from pathlib import Path

import pytest

from tests.system.idle import idle, outcome
from tests.system.peers import PEER, findings, program_pid
from tests.system.transfer import Transfer
from tools.harness.host import finish


@pytest.mark.parametrize("kind", ["private", "shared", "file"])
def test_the_router_is_never_first_to_touch_registered_memory(host, kind):
    """The router bars a container for which it has filled 16 MiB."""
    assert findings(host.start([PEER, f"fill-{kind}", 64])) == {"mebibytes": 64}


def test_a_container_that_punches_holes_for_the_router_to_fill_is_barred(host):
    transfer = Transfer([host, host])
    script = '"$0" fill-punched 256; ibv_devinfo'
    _, output = outcome(host.start(["sh", "-c", script, PEER]))
    assert 16 <= int(output.split("mebibytes=")[1].split()[0]) < 64
    assert "has had the router fill 16 MiB of holes" in output
    transfer.assert_it_ends_whole()


def test_queues_count_against_the_quota_of_memory(host):
    host.apply("tenants: [{name: default, quota: {memory: 1MiB}}]")
    program = ["ibv_rc_pingpong", "-g", 1, "127.0.0.1", "--rx-depth"]
    assert "Couldn't connect" in outcome(host.start([*program, 100]))[1]
    assert "quota of memory" in outcome(host.start([*program, 30_000]))[1]


def test_the_kernel_kills_a_container_before_the_router(user_host):
    def adjustment(pid):
        return int(Path(f"/proc/{pid}/oom_score_adj").read_text())

    container = idle(user_host)
    assert adjustment(program_pid(container)) - adjustment(user_host.router_pid()) >= 999


def test_containers_that_take_all_the_descriptors_they_can_leave_a_reserve(host):
    finish(host.freeflow("up"))
    hard = resource.prlimit(host.router_pid(), resource.RLIMIT_NOFILE)[1]
    resource.prlimit(host.router_pid(), resource.RLIMIT_NOFILE, (400, hard))
    for _ in range(2):
        hoarder = host.start([PEER, "hoard"])
        assert "keeps its last descriptors" in hoarder.stdout.readline()
    Transfer([host, host]).assert_it_ends_whole()
