"""`freeflow restart` under running programs. It also runs on SoftRoCE."""

import json
import os
import signal
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.system.across import check_rping, check_write_bw
from tests.system.idle import idle, outcome
from tests.system.marks import ON_SOFT, long_on_softroce, soft_only
from tests.system.peers import PEER, connect, findings, program_pid
from tests.system.transfer import Transfer
from tools.harness.host import finish, free_port, wait_until


def restart(host, *flags):
    before = host.router_pid()
    result = json.loads(finish(host.freeflow("restart", "--json", *flags)))
    assert before != result["pid"] == host.router_pid()
    return result


def test_stock_write_bw_runs_across_restarts(host):
    check_write_bw([host], lambda _: restart(host), moves=1, seconds=2 if ON_SOFT else 9)


def test_stock_rping_runs_across_restarts(host):
    check_rping([host], lambda _: restart(host), moves=1, pings=20_000 if ON_SOFT else 600)


def test_bound_windows_and_a_message_that_waits_for_an_srq_outlast_a_restart(host):
    program = host.start([PEER, "last"])
    assert program.stdout.buffer.raw.read(6) == b"ready\n"
    restart(host)
    assert finish(program, text="\n").split() == ["failures=0", "bytes=24"]


@soft_only
def test_each_message_and_atomic_counts_once_over_many_restarts(host):
    transfer = Transfer([host, host])
    for _ in range(20):
        assert restart(host)["containers"] == 2
        transfer.assert_it_moves(10)
    transfer.assert_it_ends_whole()
    wait_until(lambda: not host.status()["containers"], "the containers to go")


@soft_only
def test_containers_and_programs_that_start_and_end_meanwhile_fail_neither_themselves_nor_it(host):
    finish(host.freeflow("up"))
    stop = host.scratch / "stop"
    loop = ["sh", "-ec", f'until test -e {stop}; do "$@" >/dev/null; done', "sh"]
    program = [PEER, "fill-private", 1]
    container = [host.tree / "bin/freeflow", "run", "--ip", "auto", "--"]
    loops = [host.spawn([*loop, *container, *command]) for command in [program, program, ["true"]]]
    loops.append(host.start([*loop, *program]))
    try:
        for _ in range(80):
            finish(host.freeflow("restart"))
    finally:
        stop.touch()
    assert [finish(each) for each in loops] == [""] * 4
    wait_until(lambda: not host.status()["containers"], "the containers to go")


@long_on_softroce
def test_every_kind_of_object_and_memory_works_while_the_router_keeps_restarting(host):
    finish(host.freeflow("up"))
    suite = host.start([Path("tests/verbs/verbs_tests").absolute(), "--gtest_brief=1"])
    with ThreadPoolExecutor(1) as pool:
        output = pool.submit(finish, suite, 1000)
        restarts = 0
        while not output.done():
            restarts += outcome(host.freeflow("restart"))[0] == 0
            time.sleep(0.03 if ON_SOFT else 1)
        assert "[  PASSED  ]" in output.result()
    assert restarts >= 5


@pytest.mark.skipif(ON_SOFT, reason="it needs a second kind of NIC, and runs on SoftRoCE")
def test_a_restart_changes_the_nic_under_a_transfer(host):
    transfer = Transfer([host, host])
    for nic in ["soft", host.nic]:
        assert restart(host, "--nic", nic)["nic"].startswith(nic)
        transfer.assert_it_moves(10)
    transfer.assert_it_ends_whole()


@soft_only
def test_a_new_router_that_cannot_start_leaves_the_old_one_running(host):
    transfer = Transfer([host, host])
    before = host.router_pid()
    status, output = outcome(host.freeflow("restart", "--nic", "rxe:absent"))
    assert (status, "the router did not start" in output) == (1, True)
    assert host.router_pid() == before
    transfer.assert_it_moves()
    transfer.assert_it_ends_whole()


@soft_only
def test_a_stopped_program_is_left_behind_only_by_force_and_its_neighbours_go_on(host):
    transfer = Transfer([host, host])
    _, sleeper = connect(host, "stream", "sleep", subnet="10.77.2")
    stopped = program_pid(sleeper)
    os.kill(stopped, signal.SIGSTOP)
    status, output = outcome(host.freeflow("restart"))
    assert (status, "sleep-10.77.2 cannot migrate: a program in it" in output) == (1, True)
    transfer.assert_it_moves()

    restart(host, "--force")
    wait_until(lambda: host.container("sleep-10.77.2"), "it to join the new router")
    os.kill(stopped, signal.SIGCONT)
    assert findings(sleeper)["fatal"] == 1
    transfer.assert_it_ends_whole()


@soft_only
def test_the_policy_the_mode_and_the_metrics_outlast_a_restart(host):
    port = free_port()
    finish(host.freeflow("up", "--mode=lowcpu", f"--metrics=127.0.0.1:{port}"))
    host.apply("{tenants: [{name: default, quota: {qps: 0}}]}")
    container = idle(host, name="kept", ip="10.77.0.1")
    restart(host)
    assert host.status()["hosts"][0]["mode"] == "lowcpu"
    assert "quota of QPs" in outcome(host.start(["ibv_rc_pingpong", "-g", 1]))[1]

    def is_measured():
        try:
            with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as page:
                return b'"kept"' in page.read()
        except OSError:
            return False

    wait_until(is_measured, "the metrics")
    finish(container, text="\n")
    wait_until(lambda: not host.status()["containers"], "the container to go")


@soft_only
def test_with_no_router_it_says_what_to_do(host):
    assert "start one with `freeflow up`" in outcome(host.freeflow("restart"))[1]
