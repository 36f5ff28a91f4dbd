"""Programs between a guest and a container."""

import itertools
from pathlib import Path

from tests.system.peers import PEER, introduce
from tests.system.transfer import Transfer
from tools.harness.host import STOCK_PORT, calibrated, finish_pair, wait_for_listener, wait_until

VERBS_TESTS = Path("tests/verbs/verbs_tests").absolute()
PROGRAMS = [PEER, VERBS_TESTS]
GUEST_IP = "10.77.1.1"
_addresses = (f"10.77.{2 + number // 250}.{1 + number % 250}" for number in itertools.count())


def new_address():
    return next(_addresses)


def holdings(host, name="guest"):
    status = host.container(name)
    return {key: status[key] for key in ["contexts", "qps", "memory_bytes"] if status[key]}


def await_all_freed(host, name="guest"):
    wait_until(lambda: not holdings(host, name), "the router to free all that the guest held")


def run_perftest(host, guest, *command):
    """The guest is the client. Returns what it prints."""

    def run():
        address = new_address()
        server = host.start(["sh", "-c", 'echo; exec "$@"', "sh", *command], ip=address)
        server.stdout.readline()
        wait_for_listener(server, STOCK_PORT)
        return finish_pair(server, guest.start([*command, address]))

    return calibrated(run)[1]


def run_rping(host, server, name, address, client):
    """`server` and `client` start a command. The first does so in the container of that name."""
    flags = ["-V", "-v", "-C", 20, "-S", 9000, "-a", address]
    listener = server(["rping", "-s", *flags])
    wait_until(lambda: (host.container(name) or {}).get("cm_listeners"), "rping to listen")
    assert finish_pair(listener, client(["rping", "-c", *flags]))[1].count("ping data") == 20


class GuestTransfer(Transfer):
    def __init__(self, host, guest, guest_sends, tenant="default", seed=1):
        guest_role, other_role = ["count-out", "count-in"][:: 1 if guest_sends else -1]
        ends = [
            guest.start([PEER, guest_role, seed]),
            host.start([PEER, other_role, seed], ip=new_address(), tenant=tenant),
        ]
        self.sender, self.receiver = ends[:: 1 if guest_sends else -1]
        introduce(ends)
        self.assert_it_moves()


def begin(peer, order, seed=0):
    print(order, seed, file=peer.stdin, flush=True)


def answer(peer):
    while (line := peer.stdout.buffer.raw.readline()).startswith(b"freeflow:"):
        pass
    return int(line)


def tell(peer, order, seed=0):
    """To the role `obey`."""
    begin(peer, order, seed)
    return answer(peer)
