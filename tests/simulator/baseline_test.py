"""What the default scheduler costs, beside `scheduler: none`."""

import statistics

import pytest

pytestmark = pytest.mark.parametrize("scheme", ["dcqcn", "hpcc"])
STAR = {"kind": "star", "hosts": 3}


def flow(target, **rest):
    return {"kind": "long", "from": 0, "to": target, **rest}


def small_messages(**rest):
    return flow(2, kind="periodic", bytes="1kB", every="13us", **rest)


def ours_and_bare(sim, scheme, topology, *workloads, **rest):
    fabric = {"congestion_control": scheme, "mtu": 1024, "buffer": "128MiB"}
    sweep = {"router.scheduler": ["fair-share", "none"]}
    return sim.run(topology, *workloads, fabric=fabric, sweep=sweep, **rest)["runs"]


def ratio_of_times(runs, percentile):
    ours, bare = (run["workloads"][0]["fct_us"][percentile] for run in runs)
    return ours / bare


@pytest.mark.parametrize("opcode", ["write", "send", "read"])
@pytest.mark.parametrize(("message", "flows"), [("4KiB", 16), ("64KiB", 1), ("4MiB", 1)])
def test_a_saturating_sender_gets_the_bare_rate(sim, scheme, opcode, message, flows):
    bulk = flow(1, opcode=opcode, message=message, flows=flows, depth=128)
    ours, bare = ours_and_bare(sim, scheme, STAR, bulk, duration="3ms", warm_up="1ms")
    assert ours["gbps"] >= 0.99 * bare["gbps"] > 80


@pytest.mark.parametrize("opcode", ["write", "send", "read"])
@pytest.mark.parametrize(("message", "depth"), [("64KiB", 256), ("1MiB", 16), ("16MiB", 2)])
def test_a_long_path_is_filled(sim, scheme, opcode, message, depth):
    lone = flow(1, bytes="30MB", opcode=opcode, message=message, depth=depth)
    runs = ours_and_bare(sim, scheme, {**STAR, "delay": "250us"}, lone)
    assert ratio_of_times(runs, "p50") <= 1.1


def test_a_full_queue_takes_a_message_as_soon_as_one_completes(sim, scheme):
    runs = ours_and_bare(sim, scheme, {**STAR, "delay": "250us"}, flow(1, bytes="60MB"))
    assert runs[1]["workloads"][0]["slowdown"]["max"] < (1.01 if scheme == "dcqcn" else 1.1)


@pytest.mark.parametrize(("tenant", "most"), [("bulk", 1.1), ("other", 1.5)])
@pytest.mark.parametrize("opcode", ["write", "send"])
def test_small_messages_pass_bulk_from_the_same_host(sim, scheme, tenant, most, opcode):
    bulk = flow(1, tenant="bulk", flows=16, opcode=opcode)
    runs = ours_and_bare(
        sim, scheme, STAR, small_messages(tenant=tenant), bulk, duration="4ms", warm_up="1ms"
    )
    assert ratio_of_times(runs, "p99") <= most


def test_flows_of_each_size_take_as_long_as_on_bare_nics(sim, scheme):
    """Any difference in timing changes which flows collide, so several seeds are pooled."""
    sizes = sim.write("sizes.txt", "100 0\n1000 55\n10000 70\n100000 88\n1000000 97\n8000000 100\n")
    runs = sim.run(
        {"kind": "leaf-spine", "leaves": 2, "spines": 4},
        {"kind": "poisson", "load": "40%", "sizes": sizes, "stop": "10ms"},
        fabric={"congestion_control": scheme, "mtu": 1024},
        sweep={"router.scheduler": ["fair-share", "none"], "seed": [1, 2, 3, 4]},
    )["runs"]
    slowdowns = {}
    for run in runs:
        for line in (sim.out / run["folder"] / "fct.txt").read_text().splitlines():
            size, _, time, alone = map(int, line.split()[4:])
            group = sum(size > bound for bound in [10_000, 100_000, 1_000_000])
            slowdowns.setdefault((run["scheduler"], group), []).append(time / alone)
    for group in range(4):
        ours, bare = (
            statistics.quantiles(slowdowns[name, group], n=100) for name in ["fair-share", "none"]
        )
        for percentile, most in [(50, 1.1), (95, 1.2), (99, 1.2)]:
            assert ours[percentile - 1] <= most * bare[percentile - 1], (group, percentile)
