"""Real applications give right results, and the NIC's counters show that it carried their data."""

import random
import re
from pathlib import Path

import pytest

from tests.system.marks import slow
from tools.applications import workloads
from tools.applications.workloads import GRAPH500, HOROVOD, MIB, PYTORCH, SPARK, VALKEY
from tools.harness.cluster import Cluster
from tools.harness.host import Host
from tools.harness.recipes import Shell

TREE = Path("tools/installed")
SHUFFLED = "5 shuffles of 524288 rows: right"


@pytest.fixture(params=["routed", pytest.param("direct", marks=slow)])
def shell(request):
    if request.param == "two hosts":
        with Cluster(TREE) as cluster:
            yield Shell(cluster.hosts)
        return
    direct = request.param == "direct"
    with Host(TREE, direct=direct) as host:
        yield Shell([host])
        [report] = host.status()["hosts"]
        assert (report["self_reported_bytes"] > 0) == direct


def test_graph500_validates_every_search(shell):
    output = GRAPH500.run(shell)
    assert re.search(r"NBFS: +64\n.*num_mpi_processes: +2\n.*harmonic_mean_TEPS", output, re.DOTALL)


@slow
@pytest.mark.parametrize(("workload", "ranks"), [(HOROVOD, 2), (PYTORCH, 3)], ids=["tf", "torch"])
def test_training_gives_the_same_weights_as_over_tcp(shell, workload, ranks):
    pattern = rf"loss (\S+) -> (\S+), weights (\w+) on {ranks} ranks"
    [result] = re.findall(pattern, workload.run(shell))
    assert float(result[1]) < float(result[0]) / 10
    assert re.findall(pattern, workload.run(shell, over_tcp=True)) == [result]


@slow
@pytest.mark.parametrize("shell", ["routed", "direct", "two hosts"], indirect=True)
def test_valkey_counts_every_request_and_returns_a_large_value(shell):
    value = random.Random(0).randbytes(4 * MIB)
    (shell.folder / "written").write_bytes(value)
    *lines, shutdown = VALKEY.lines()
    client = shutdown.removesuffix(" shutdown")
    lines.append(f"sh -c '{client} -x set large <written && {client} get large >read'")
    assert "\n100000\n" in VALKEY.run(shell, [*lines, shutdown])
    assert (shell.folder / "read").read_bytes() == value + b"\n"


@slow
@pytest.mark.parametrize("shell", ["routed"], indirect=True)
def test_spark_runs_across_containers_without_its_plug_in(shell):
    assert SHUFFLED in SPARK.run(shell, over_tcp=True)


def test_the_settings_for_spark_ucx_let_a_task_connect_and_flush(shell):
    settings = [line for line in SPARK.lines() if line.startswith("export UCX_")]
    program = Path("tests/applications/ucx_connections").absolute()
    line = f"freeflow run --ip 10.0.0.1 -- {program} 10.0.0.1"
    assert "flush: Success" in shell.run([*settings, line])


@slow
@pytest.mark.skipif(not workloads.HAS_SPARK_UCX, reason="no registry has SparkUCX")
def test_spark_ucx_shuffles_every_row(shell):
    assert SHUFFLED in SPARK.run(shell)
