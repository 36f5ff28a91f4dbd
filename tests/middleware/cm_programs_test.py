"""Stock programs that use RDMA-CM or rsockets."""

import json
import os
import re
from pathlib import Path

import pytest

from tools.harness import perftest
from tools.harness.host import calibrated
from tools.harness.recipes import pair, recipe

KIB, MIB = 1 << 10, 1 << 20
PRELOAD = "--preload /usr/lib/x86_64-linux-gnu/rsocket/librspreload.so"


def test_rping(carry):
    assert "rdma-ping-99: " in carry(recipe("RDMA-CM"), 100 * 2 * 64)


def test_rping_over_ipv6(carry):
    lines = pair("rping -s -V -C 5 -a ::", "rping -c -V -C 5 -v -a fd77::1")
    lines = [line.replace(" -- ", f" --ip fd77::{n} -- ") for n, line in enumerate(lines, 1)]
    assert "rdma-ping-4: " in carry(lines, 5 * 2 * 64)


@pytest.mark.parametrize("program", ["ucmatose", "ucmatose -m", "ucmatose -t 32", "udaddy"])
def test_programs_with_many_connections(carry, program):
    command = f"{program} -c 4 -C 10 -S 100"
    output = carry(pair(command, f"{command} -s 10.0.0.1"), 2 * 4 * 10 * 100)
    assert output.count("return status 0") == 2


def test_mckey(carry):
    command = "mckey -m 239.1.1.1 -C 10 -S 100"
    output = carry(pair(f"{command} -b 10.0.0.1", f"{command} -b 10.0.0.2 -s"), 10 * 100)
    assert output.count("return status 0") == 2


def test_rdma_server_and_client(carry):
    assert carry(pair("rdma_server", "rdma_client -s 10.0.0.1"), 2 * 16).count(": end 0") == 2


def test_cmtime(carry):
    """It moves no data, and has no way to connect but the routers."""
    output = carry([*pair("cmtime", "cmtime -s 10.0.0.1 -c 100"), "kill %1"], 0)
    assert re.search(r"^connect +: +\d", output, re.MULTILINE)
    assert not re.search("fail|error", output, re.IGNORECASE)


@pytest.mark.parametrize(
    "program", ["ib_write_bw", "ib_read_bw", "ib_send_bw", "ib_send_lat", "ib_send_lat -c UD"]
)
def test_perftest(carry, program):
    command = f"{program} -R -s 1024 -n 100"
    output, _ = calibrated(lambda: (carry(pair(command, f"{command} 10.0.0.1"), 100 * KIB), ""))
    assert perftest.rows(output)[0]["#iterations"] == 100


@pytest.mark.parametrize(
    "tests",
    [
        "-cm1 rc_bw rc_lat rc_rdma_read_bw",
        "rc_bi_bw rc_rdma_write_poll_lat ver_rc_compare_swap ver_rc_fetch_add",
        "uc_bw uc_lat uc_rdma_write_bw",
        "ud_bw ud_lat",
    ],
)
def test_qperf(carry, tests):
    output = carry(pair("qperf", f"qperf 10.0.0.1 -t 1 {tests} quit"), 64 * KIB)
    for name in tests.removeprefix("-cm1").split():
        assert re.search(rf"^{name}:\n +\w+ += +[1-9]", output, re.MULTILINE), output


def test_the_rdma_cm_tests_of_pyverbs(shell):
    """Each has both its ends in one container. The second host runs it, if there is one."""
    suite = Path("tests/system/pyverbs_suite.py").absolute()
    before = sum(shell.counters("bytes"))
    shell.run([f"freeflow run --ip 10.0.0.2 -- /usr/bin/python3 -B {suite} cm.json test_rdmacm"])
    report = json.loads((shell.folder / "cm.json").read_text())
    assert [test["outcome"] for test in report.values()] == ["passed"] * 10, report
    assert sum(shell.counters("bytes")) > before


@pytest.mark.parametrize("program", ["rstream -T v", "rstream -T v -T b", "riostream -T v"])
def test_rsocket_streams(carry, program):
    command = f"{program} -S 65536 -C 4 -I 4"
    output = carry(pair(command, f"{command} -s 10.0.0.1"), 2 * MIB)
    assert output.count("custom    64k") == 2
    assert "verification failed" not in output


def test_rcopy(shell, carry):
    content = os.urandom(3 * MIB + 1)
    (shell.folder / "original").write_bytes(content)
    carry([*pair("rcopy", "rcopy original 10.0.0.1:copy"), "kill %1"], len(content))
    assert (shell.folder / "copy").read_bytes() == content


def test_iperf_under_the_preload(carry):
    assert len(re.findall(r"16\.0 MBytes .*bits/sec", carry(recipe("Sockets"), 16 * MIB))) == 2


def test_netpipe_under_the_preload(carry):
    command = "NPtcp -i -n 3 -u 1048576"
    output = carry(pair(command, f"{command} -h 10.0.0.1", PRELOAD), 2 * 3 * MIB)
    assert "786433 bytes      3 times -->  Integrity check passed" in output


def test_fio(carry):
    output = carry(recipe("fio"), 16 * MIB)
    assert "io=16.0MiB" in output
    assert output.count("err= 0") == 2
