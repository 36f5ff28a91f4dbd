"""Transfers between two containers, with every byte checked."""

from tests.system.marks import SANITIZED_HEAP
from tests.system.peers import check_isolation, connect, findings


def test_every_byte_arrives_at_sizes_from_nothing_to_a_gibibyte(host):
    largest = 1 << (20 if host.nic != "soft" else 25 if SANITIZED_HEAP else 30)
    for peer in connect(host, "request-every-size", "serve-every-size", largest):
        assert findings(peer) == {"wrong": 0, "largest": largest}


def test_atomics_and_datagrams(host):
    for peer in connect(host, "ping", "pong", 1000):
        assert findings(peer) == {"wrong": 0, "counter": 100}


def test_another_tenants_qp_numbers_and_keys_reach_nothing(host):
    check_isolation(host, host)
