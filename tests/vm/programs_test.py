"""Stock programs of an ordinary user in a guest."""

from functools import partial

import pytest

from tests.system.idle import outcome
from tests.system.marks import ON_SOFT, slow
from tests.system.peers import PEER, findings, introduce
from tests.system.restart_test import restart
from tests.vm.guests import (
    GUEST_IP,
    PROGRAMS,
    VERBS_TESTS,
    GuestTransfer,
    await_all_freed,
    new_address,
    run_perftest,
    run_rping,
)
from tools.harness import perftest
from tools.harness.host import finish
from tools.harness.virtual_machine import VirtualMachine

short = pytest.mark.usefixtures() if ON_SOFT else slow


@short
def test_rping_and_perftest_reach_a_container_and_a_transfer_survives_a_restart(host, guest):
    assert GUEST_IP in finish(guest.start(["ibv_devinfo", "-v"]))
    run_rping(host, guest.start, "guest", GUEST_IP, partial(host.start, ip=new_address()))
    (row,) = perftest.rows(run_perftest(host, guest, "ib_write_bw", "-F", "-n", 500))
    assert row["#iterations"] == 500
    transfer = GuestTransfer(host, guest, guest_sends=False)
    assert restart(host)["containers"] == 2
    transfer.assert_it_moves()
    transfer.assert_it_ends_whole()
    await_all_freed(host)


@slow
@pytest.mark.parametrize(
    "command",
    [
        *(
            f"ib_{verb}_{kind}"
            for verb in ["write", "read", "send", "atomic"]
            for kind in ["bw", "lat"]
        ),
        "ib_send_bw -e",
        "ib_send_bw -c UD",
        "ib_write_bw -c UC",
        "ib_send_bw --use-srq",
        "ib_write_bw -q 1024 -s 4096 -n 5",
    ],
)
def test_perftest(host, guest, command):
    assert len(perftest.rows(run_perftest(host, guest, *command.split(), "-F"))) == 1


@slow
@pytest.mark.parametrize(
    ("roles", "count"),
    [
        (("request-every-size", "serve-every-size"), 8 << 20),
        (("serve-every-size", "request-every-size"), 8 << 20),
        (("ping", "pong"), 200),
    ],
)
def test_every_byte_is_right(host, guest, roles, count):
    ends = [
        guest.start([PEER, roles[0], count]),
        host.start([PEER, roles[1], count], ip=new_address()),
    ]
    introduce(ends)
    assert [findings(end)["wrong"] for end in ends] == [0, 0]


@slow
def test_the_verbs_tests(host):
    """On one processor, a case's second process would always be preempted with a page pinned."""
    command = ["env", "TEST_GUEST=1", VERBS_TESTS]
    with VirtualMachine(host, PROGRAMS, qemu_flags=["-smp", "2"], ip=new_address()) as guest:
        status, output = outcome(guest.start([*command, "--gtest_brief=1"]), 1500)
    assert (status, "[  PASSED  ]" in output) == (0, True), output


@slow
def test_two_guests_run_rping_and_one_has_ram_above_4_gib(host, guest):
    flags = ["-machine", "q35"]
    with VirtualMachine(host, memory="5G", qemu_flags=flags, ip=new_address()) as second:
        run_rping(host, guest.start, "guest", GUEST_IP, second.start)
