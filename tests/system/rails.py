"""Checks of hosts with two cards each, on any kind of NIC."""

import time

from tests.system.peers import connect_across, findings
from tools.harness.host import wait_for_listener, wait_until

MEBIBYTE = 1 << 20


def on_rail(rail):
    """Goes before a test program."""
    return ("env", f"TEST_DEVICE={rail}")


def serve_on(hosts, rails, subnet):
    """Messages, atomics and datagrams, with every byte checked."""
    wrappers = [on_rail(rail) for rail in rails]
    peers, _ = connect_across(hosts, ["ping", "pong"], 100, subnet=subnet, wrappers=wrappers)
    assert [findings(peer) for peer in peers] == [{"wrong": 0, "counter": 100}] * 2


def check_traffic_stays_on_its_rail(hosts, sent_by_card):
    """`sent_by_card` reads the second host's cards' own counters."""
    for rail in [0, 1]:
        before = sent_by_card()
        command = ["ib_write_bw", "-d", f"rxe_ff{rail}", "-n", 16 * (rail + 1)]
        hosts[0].run_pair(command, client_host=hosts[1])
        serve_on(hosts, [rail, rail], f"10.79.{rail}")
        sent = [now - then for now, then in zip(sent_by_card(), before, strict=True)]
        assert sent[rail] >= (rail + 1) * MEBIBYTE
        assert sent[1 - rail] < 2000  # what the kernel sends by itself


def check_a_rate_holds_for_the_sum(hosts, sent_by_card, bytes_a_second):
    """One container writes on both rails, from the second host. The cards count headers too."""
    both = "for n in 0 1; do ib_write_bw -d rxe_ff$n -p 1851$n -s 4096 -D 600 $0 & done; wait"
    sink = hosts[0].start(["sh", "-c", both, ""], ip="10.79.9.1")
    for port in [18510, 18511]:
        wait_for_listener(sink, port)
    hosts[1].start(["sh", "-c", both, "10.79.9.1"], ip="10.79.9.2")
    wait_until(
        lambda: min(rates_over(0.5, sent_by_card)) > bytes_a_second, "each rail to pass the rate"
    )
    hosts[1].apply(f"tenants: [{{name: default, rate: {8 * bytes_a_second}bit}}]")

    def both_share_the_rate():
        rates = rates_over(2, sent_by_card)
        return min(rates) > 0.3 * bytes_a_second and sum(rates) < 1.2 * bytes_a_second

    wait_until(both_share_the_rate, "the rate to hold")


def rates_over(seconds, sent_by_card):
    began, before = time.monotonic(), sent_by_card()
    time.sleep(seconds)
    after = sent_by_card()
    elapsed = time.monotonic() - began
    return [(now - then) / elapsed for now, then in zip(after, before, strict=True)]
