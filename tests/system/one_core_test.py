"""Programs that share their only core with the router."""

import os

import pytest

from tests.system.conftest import TREE
from tests.system.marks import SANITIZED_HEAP
from tools.harness import perftest
from tools.harness.host import Host, finish

REQUESTS = 400_000


@pytest.fixture(params=[[], ["--no-realtime"]], ids=["default", "no-realtime"])
def crowded_host(request):
    with Host(TREE, prefix=["taskset", "-c", str(min(os.sched_getaffinity(0)))]) as host:
        finish(host.freeflow("up", *request.param))
        yield host


def stream(host, program, *flags):
    output = host.run_pair([program, "-s", 64, "-n", REQUESTS, "--noPeak", *flags])[1]
    assert perftest.rows(output)[0]["#iterations"] == REQUESTS


@pytest.mark.skipif(
    SANITIZED_HEAP, reason="deferred wake-ups go by times, which a sanitizer stretches"
)
def test_a_stream_does_not_wake_the_router_for_each_request(crowded_host):
    before = crowded_host.router_sleeps()
    stream(crowded_host, "ib_write_bw")
    assert crowded_host.router_sleeps() - before < REQUESTS / 8


def test_a_stream_ends_though_its_program_waits_for_events_and_not_by_polling(crowded_host):
    stream(crowded_host, "ib_read_bw", "-e")
