"""The congestion control baselines against their formulas, and plug-ins."""

import math
import re
import statistics
import subprocess
from pathlib import Path

import pytest

from tests.simulator.conftest import TREE
from tests.simulator.shapes import BARE, PAYLOAD, flow, star

BASE_RTT_US = 4.68
BYTES_PER_US = 12_500
EXAMPLE = Path("docs/examples/aimd.cc").read_text()
MANUAL = Path("docs/simulator-model.md").read_text()


def queue_of(sim, flows, *flags, duration="30ms", **fabric):
    """The bottleneck's rate, and its queue in the second half of the run."""
    summary = sim.run(
        star(flows + 1),
        flow(f"1-{flows}", 0),
        fabric=fabric,
        router=BARE,
        record={"queues": [[flows + 1, 0]]},
        duration=duration,
        sample="17us",
        flags=flags,
    )
    rows = sim.rows("queues.csv")
    return summary["gbps"], [int(row["bytes"]) for row in rows[len(rows) // 2 :]]


@pytest.mark.parametrize("flows", [2, 10])
def test_dctcp_fills_the_link_with_a_queue_of_at_most_k_plus_n(sim, flows):
    rate, queue = queue_of(sim, flows, congestion_control="dctcp")
    assert rate == pytest.approx(100 * PAYLOAD, rel=0.01)
    assert 300_000 < max(queue) <= 300_000 + (flows + 1) * 4178


@pytest.mark.parametrize("flows", [2, 50])
def test_swift_holds_the_round_trip_at_its_target(sim, flows):
    rate, queue = queue_of(sim, flows, congestion_control="swift")
    delay_us = statistics.mean(queue) / BYTES_PER_US
    window = (BASE_RTT_US + delay_us) * BYTES_PER_US / 4178 / flows
    scaling = (1 / math.sqrt(window) - 0.1) / (1 / math.sqrt(0.1) - 0.1)
    assert rate == pytest.approx(100 * PAYLOAD, rel=0.01)
    # Each flow adds a packet in a round trip, so the queue swings by as many.
    assert delay_us == pytest.approx(20 + 25 * scaling, abs=1 + flows / 2 * 4178 / BYTES_PER_US)


def test_timely_keeps_the_round_trip_near_its_low_threshold(sim):
    rate, queue = queue_of(sim, 4, congestion_control="timely", duration="34ms")
    assert rate > 0.8 * 100
    assert max(queue) / BYTES_PER_US + BASE_RTT_US == pytest.approx(50, rel=0.5)


def build(sim, source):
    sim.write("aimd.cc", source)
    command = re.search(r"^g\+\+ .*", MANUAL, re.MULTILINE)[0]
    subprocess.run([*command.split(), f"-I{TREE}/include"], cwd=sim.folder, check=True)
    return "--plugin", "aimd.so"


def test_the_manuals_plug_in_gives_its_sawtooth_and_hears_of_loss(sim):
    flags = build(sim, EXAMPLE)
    fabric = {"congestion_control": "aimd", "ecn_min": "300kB", "ecn_max": "300kB"}
    pipe = BASE_RTT_US * BYTES_PER_US
    for decrease in [0.5, 0.25]:
        _, queue = queue_of(sim, 2, *flags, **fabric, aimd={"decrease": decrease})
        assert min(queue) + pipe == pytest.approx((1 - decrease) * (max(queue) + pipe), rel=0.1)
    lossy = {**fabric, "loss": "1%", "recovery": "selective-repeat", "timeout": "50us"}
    assert max(queue_of(sim, 2, *flags, **lossy)[1]) < 200_000


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("FreeFlowScheme", "Other", "the plug-in aimd.so gives no scheme"),
        ("{.name", "{.version = 0, .name", "the plug-in aimd.so is for version 0"),
        ('"aimd"', '"hpcc"', "the plug-in aimd.so has the scheme hpcc, which exists"),
    ],
)
def test_a_bad_plug_in_is_refused_with_the_cause(sim, old, new, complaint):
    assert sim.complaint("drain", *build(sim, EXAMPLE.replace(old, new))).startswith(complaint)


def test_a_file_that_is_no_plug_in_is_refused(sim):
    assert "cannot load the plug-in" in sim.complaint("drain", "--plugin", sim.write("a.so", ""))
