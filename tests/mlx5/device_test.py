"""Choosing and checking a card, and rdma-core's own suite on it."""

import json
import os
from pathlib import Path

import pytest

from tests.system.idle import outcome
from tests.system.pyverbs_outcomes import outcomes
from tools.harness.host import Host, finish

TREE = Path("tools/installed")


def test_the_default_is_the_fastest_active_port_and_not_the_first(host):
    management, data, unplugged = [host.machine.add_card(ports=2) for _ in range(3)]
    management.lane_speed, unplugged.lane_speed = 4, 128
    management.publish()
    for card, port in [(data, 1), (unplugged, 1), (unplugged, 2)]:
        card.set_link(False, port)
    finish(host.freeflow("up", "--nic=mlx5"))
    assert host.status()["hosts"][0]["nic"] == "mlx5:mlx5_1:2:3"
    assert "1000 iters in" in host.run_pair(["ibv_rc_pingpong"])[1]
    assert [card.sent_bytes() > 0 for card in host.machine.cards] == [False, True, False]


@pytest.mark.parametrize("infiniband, fix", [(True, "subnet manager"), (False, "leave out --pkey")])
def test_a_partition_that_the_port_lacks_is_refused_with_its_fix(host, infiniband, fix):
    host.machine.add_card(infiniband=infiniband)
    status, output = outcome(host.freeflow("up", "--nic=mlx5", "--pkey=0x8005"))
    assert (status, fix in output) == (1, True)


def test_doctor_passes_a_sound_card(host):
    host.machine.add_card()
    host.run(*host.machine.preload(), host.tree / "bin/freeflow", "doctor", "--nic=mlx5")
    report = json.loads((host.scratch / "freeflow-report.json").read_text())
    assert report["devices"][0]["name"] == "mlx5_0"
    assert list(report["assumptions"]["held"].values()) == [True] * 7


def pyverbs_outcomes(nic):
    with Host(TREE, nic=nic) as host:
        report = outcomes(host, host.start)
    return {name: test for name, test in report.items() if test["outcome"] != "skipped"}


def test_pyverbs_passes_all_that_it_passes_on_soft():
    on_soft = pyverbs_outcomes("soft")
    assert len(on_soft) >= 86
    assert pyverbs_outcomes(os.environ["TEST_NIC"]) == on_soft
