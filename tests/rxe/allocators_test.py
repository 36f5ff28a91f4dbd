"""The memory tests with other allocators, on bare SoftRoCE and through FreeFlow on it."""

import os
from pathlib import Path

import pytest

from tests.system.allocators import ALLOCATORS, preloading
from tests.system.marks import own_allocator
from tools.harness.host import Host, finish

PROGRAMS = {
    name: [*preloading(name), Path("tests/verbs/verbs_tests").absolute()] for name in ALLOCATORS
}
PROGRAMS["asan"] = [Path("tests/verbs/sanitized_tests").absolute()]
TESTS = "*.TheHeapWorks*:*.GlobalsWork:*.TheRunningStack*:*.AThreadLocal*:Fork.AChildHasItsOwnCopy*"


@own_allocator
@pytest.mark.parametrize("program", PROGRAMS)
def test_memory_from_another_allocator(program):
    with Host(Path("tools/installed"), nic=os.environ["TEST_NIC"]) as host:
        for start in [host.spawn, host.start]:
            assert "PASSED  ] 6 tests" in finish(
                start([*PROGRAMS[program], f"--gtest_filter={TESTS}"])
            )
