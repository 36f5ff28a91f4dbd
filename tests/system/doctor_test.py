"""`freeflow doctor --nic`."""

import json


def doctor(host, nic):
    process = host.freeflow("doctor", "--nic", nic)
    output, _ = process.communicate(timeout=300)
    return (
        process.returncode,
        output,
        json.loads((host.scratch / "freeflow-report.json").read_text()),
    )


def test_it_tests_and_measures_a_nic_and_writes_a_report(host):
    status, output, report = doctor(host, host.nic)
    assert status == 0, output
    assert (report["contract"]["tests"] > 20, report["contract"]["failures"]) == (True, 0)
    assert min(report["benchmark"].values()) > 0
    if host.nic != "soft":
        assert {"port", "gid", "mtu", "memlock"} <= {check["name"] for check in report["checks"]}
        assert report["devices"][0]["ports"][0]["gids"]


def test_it_says_how_to_get_a_device_that_is_missing(host):
    status, output, report = doctor(host, "rxe:absent")
    assert (status, report["ok"]) == (1, False)
    assert "rdma link add" in output or "this host has" in output
