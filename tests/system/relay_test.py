"""Memory that the router does not map, and a thread of the library reaches for it."""

import os
from pathlib import Path

import pytest

from tests.system.peers import PEER, RELAYED, connect, findings
from tests.system.transfer import Transfer
from tools.harness.host import finish, wait_until

LARGEST = 1 << 22


def test_the_verbs_tests_pass_with_every_buffer_relayed(host):
    # A child shares such buffers with its parent.
    program = [Path("tests/verbs/verbs_tests").absolute(), "--gtest_filter=-Fork.AChildCanOpen*"]
    assert "[       OK ]" in finish(host.start([*RELAYED, *program]))


@pytest.mark.parametrize("shards", [1, 2])
@pytest.mark.parametrize("wrappers", [(RELAYED, ()), ((), RELAYED), (RELAYED, RELAYED)])
def test_every_byte_arrives_whichever_end_is_relayed(host, shards, wrappers):
    finish(host.freeflow("up", "--shards", shards))
    for peer in connect(host, "request-every-size", "serve-every-size", LARGEST, wrappers=wrappers):
        assert findings(peer) == {"wrong": 0, "largest": LARGEST}
    for peer in connect(host, "ping", "pong", 300, wrappers=wrappers):
        assert findings(peer) == {"wrong": 0, "counter": 100}


def test_each_message_and_atomic_counts_once_over_restarts(host):
    transfer = Transfer([host, host], wrapper=RELAYED)
    for shards in [1, 2, 2, 1] * 3:
        finish(host.freeflow("restart", "--shards", shards))
        transfer.assert_it_moves(10)
    transfer.assert_it_ends_whole()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root's userfaultfd stops the kernel's copies")
def test_a_page_fault_holds_up_no_other_container(host):
    connect(host, "stream", "sleep")
    stalled = host.start([PEER, "stall"])
    assert stalled.stdout.buffer.raw.read(6) == b"ready\n"
    requests = host.container("stream-10.77.1")["requests"]
    wait_until(lambda: host.container("stream-10.77.1")["requests"] > requests + 100, "traffic")
    assert "PORT_ACTIVE" in finish(host.start(["ibv_devinfo"]))
    assert finish(stalled, text="\n").split() == ["status=0", "bytes=4096"]
