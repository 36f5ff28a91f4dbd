"""Registration in surroundings that make it hard. It also runs on SoftRoCE."""

import os
import re
import shutil
from pathlib import Path

import pytest

from tests.system.marks import ON_SOFT, long_on_softroce, own_allocator
from tests.system.peers import PEER
from tools.harness.host import finish

VERBS_TESTS = Path("tests/verbs/verbs_tests").absolute()
TRACED = ["env", "ASAN_OPTIONS=verify_asan_link_order=0:detect_leaks=0", "strace"]


def run(host, wrapper, patterns):
    program = shutil.copy(VERBS_TESTS, host.scratch)
    output = finish(host.start([*wrapper, program, f"--gtest_filter={':'.join(patterns)}"]))
    assert "[       OK ]" in output
    return output


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can make an IPC namespace")
def test_a_sysv_segment_of_a_program_with_no_capability_in_an_ipc_namespace_of_its_own(host):
    powerless = ["unshare", "--ipc", "setpriv", "--bounding-set=-all", "--inh-caps=-all"]
    run(host, powerless, ["SharedMemory.ASysvSegment*"])


@long_on_softroce
@own_allocator
def test_a_threaded_program_under_valgrind(host):
    valgrind = ["valgrind", "-q", "--fair-sched=yes", "--error-exitcode=9"]
    patterns = ["Neighbour.AThreadBlockedInRead*", "PrivateMemory.TheRunningStack*"]
    if ON_SOFT:
        patterns += ["Neighbour.No*", "PrivateMemory.Dropped*", "Fork.AChildHasItsOwn*"]
    run(host, valgrind, patterns)


@long_on_softroce
def test_under_a_debugger_where_only_a_signal_can_hold_threads(host):
    patterns = ["BlockedCall.*", "Neighbour.AThread*", "Fork.AChildHasItsOwnThread*"]
    if ON_SOFT:
        patterns += ["*Memory.*", "Neighbour.*", "Fork.*", "DirectIo.*", "PageSettings.*"]
    run(host, [*TRACED, "-f", "-o", "/dev/null", "-e", "trace=none"], patterns)


def test_twice_as_many_shared_files_take_twice_as_many_system_calls(host):
    def calls(count):
        table = finish(host.start([*TRACED, "-c", "-U", "calls", PEER, "many-files", count]))
        return int(re.search(r"(\d+) total", table)[1])

    few, many = calls(300), calls(600)
    assert many < 2.1 * few
