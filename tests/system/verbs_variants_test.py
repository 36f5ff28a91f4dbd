"""The verbs tests again, in surroundings that make the library take other paths."""

import shutil
from pathlib import Path

import pytest

from tests.system.allocators import ALLOCATORS, preloading
from tests.system.marks import own_allocator
from tools.harness.host import finish

VERBS_TESTS = Path("tests/verbs/verbs_tests").absolute()


def run(host, pattern, wrapper=()):
    program = shutil.copy(VERBS_TESTS, host.scratch)
    host.environment = {"PATH": "/usr/bin:/bin", "FREEFLOW_DIR": str(host.folder)}
    output = finish(host.start([*wrapper, program, f"--gtest_filter={pattern}"]))
    assert "[       OK ]" in output


def test_as_an_ordinary_user_with_few_descriptors(user_host):
    run(user_host, "*", ["prlimit", "--nofile=1024"])


@own_allocator
@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_with_another_allocator(host, allocator):
    run(host, "*Memory.*:Neighbour.*:Fork.*:Concurrency.*", preloading(allocator))
