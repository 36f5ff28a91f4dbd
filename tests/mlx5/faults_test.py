"""After each fault of one host's card, that host serves again with no operator."""

import errno
import itertools
from contextlib import contextmanager

from tests.system.idle import outcome
from tests.system.peers import connect_across, findings
from tests.system.transfer import Transfer
from tools.harness.host import RunError, wait_until
from tools.harness.model_card import Event, Verb

SUBNETS = (f"10.78.{number}" for number in itertools.count(1))


def try_to_serve(hosts):
    """Connects, and sends messages, atomics and datagrams. A lost datagram makes that hang."""
    options = {"subnet": next(SUBNETS), "wrappers": [("timeout", 3)] * 2}
    peers, _ = connect_across(hosts, ["ping", "pong"], 10, **options)
    try:
        return [findings(peer) for peer in peers] == [{"wrong": 0, "counter": 100}] * 2
    except RunError:
        return False


@contextmanager
def recovering(cluster):
    """Gives the first host, for a fault. A tenant on the other host must notice nothing."""
    victim, other = cluster.hosts
    bystander = Transfer([other, other], tenant="blue")
    wait_until(lambda: try_to_serve(cluster.hosts), "the first connections")
    yield victim
    wait_until(lambda: victim.shows_port("ACTIVE"), "the port")
    wait_until(lambda: try_to_serve(cluster.hosts), "new connections")
    bystander.assert_it_moves(10)
    bystander.assert_it_ends_whole()


def test_a_link_flap_that_moves_the_address_to_another_gid_slot(two_hosts):
    cluster = two_hosts("--shards=2")
    with recovering(cluster) as host:
        connect_across(cluster.hosts, ["sleep", "stream"], subnet=next(SUBNETS))
        slots = set(host.card.ports[0].gids)
        host.card.set_link(False)
        address = host.card.remove_address()
        wait_until(lambda: host.shows_port("DOWN"), "the port to go down")
        host.card.set_link(True)
        host.card.add_address(address)
        assert set(host.card.ports[0].gids) != slots


def test_a_transfer_outlasts_a_short_flap_that_leaves_the_address(two_hosts):
    hosts = two_hosts().hosts
    transfer = Transfer(hosts)
    hosts[0].card.set_link(False)
    wait_until(lambda: hosts[0].shows_port("DOWN"), "the port to go down")
    hosts[0].card.set_link(True)
    transfer.assert_it_moves()
    transfer.assert_it_ends_whole()


def test_a_new_ip_address(two_hosts):
    with recovering(two_hosts()) as host:
        host.card.remove_address()
        host.card.add_address("::ffff:198.51.100.200")


def test_a_new_lid(two_hosts):
    with recovering(two_hosts("--shards=2", infiniband=True)) as host:
        host.card.change_link_address()


def test_a_new_mac_address_of_which_no_one_is_told(two_hosts):
    with recovering(two_hosts()) as host:
        host.card.change_link_address()


def test_a_partition_that_moves_in_the_table(two_hosts):
    cluster = two_hosts("--pkey=0x8005", infiniband=True, pkeys=[0x7FFF, 0x8005])
    with recovering(cluster) as host:
        host.card.ports[0].pkeys = [0x7FFF, 0x8006, 0x8005]
        host.card.publish(Event.PKEY_CHANGE)


def test_verbs_that_fail_and_then_are_slow(two_hosts):
    with recovering(two_hosts()) as host:
        for verb in [Verb.REG_MR, Verb.CREATE_QP, Verb.MODIFY_QP]:
            host.card.errors = {verb: errno.ENOMEM}
            host.card.publish()
            status, output = outcome(host.start(["ibv_rc_pingpong"]))
            assert (status, "Couldn't" in output or "Failed to modify" in output) == (1, True)
        host.card.errors = {}
        host.card.delays_ms = dict.fromkeys(Verb, 50)
        host.card.publish()


def test_a_fatal_error_of_the_card(two_hosts):
    cluster = two_hosts()
    router = cluster.hosts[0].router_pid()
    with recovering(cluster) as host:
        watcher = host.start(["ibv_asyncwatch"])
        watcher.stdout.readline()
        host.card.set_dead(True)
        assert "IBV_EVENT_DEVICE_FATAL" in outcome(watcher)[1]
        host.card.set_dead(False)
        wait_until(lambda: "rxe_ff0" in outcome(host.start(["ibv_devices"]))[1], "the device")
    assert host.router_pid() == router
