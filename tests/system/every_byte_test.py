"""SEND, WRITE and READ between two containers, with every byte checked."""

from tests.system.peers import connect, findings


def test_every_byte_arrives_at_sizes_from_nothing_to_a_gibibyte(host):
    for peer in connect(host, "request-every-size", "serve-every-size"):
        assert findings(peer) == {"wrong": 0, "largest": 1 << 30}
