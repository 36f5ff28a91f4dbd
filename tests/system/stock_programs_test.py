"""Debian's own RDMA programs, unmodified."""

import pytest

from tools.harness import perftest
from tools.harness.host import finish

NETWORKS = pytest.mark.parametrize("own_ip", [True, False], ids=["own-ip", "host-network"])

PERFTEST = [
    *(
        f"ib_{verb}_{kind}{flag}"
        for verb in ["send", "write", "read"]
        for kind in ["lat", "bw"]
        for flag in ["", " -a"]
    ),
    *(f"ib_{verb}_bw {flag}" for verb in ["send", "write", "read"] for flag in ["-b", "-q 64"]),
    *(f"ib_{verb}_{kind} -e" for verb in ["send", "read"] for kind in ["lat", "bw"]),
]


def test_ibv_devices_lists_the_virtual_device_alone(host):
    lines = finish(host.start(["ibv_devices"])).splitlines()
    assert [line.split()[0] for line in lines[2:]] == ["rxe_ff0"]


def test_ibv_devinfo_shows_an_active_port_with_the_containers_address(host):
    output = finish(host.start(["ibv_devinfo", "-v"], ip="10.77.3.4"))
    assert "PORT_ACTIVE" in output
    gids = [line.split(":", 1)[1].strip() for line in output.splitlines() if "GID[" in line]
    assert gids == ["fe80::5efe:a4d:304, RoCE v2", "::ffff:10.77.3.4, RoCE v2"]


@NETWORKS
@pytest.mark.parametrize("flags", ["-g 0", "-g 1", "-g 0 -e", "-g 1 -e", "-g 1 -c", "-g 1 -N"])
def test_ibv_rc_pingpong(host, own_ip, flags):
    for output in host.run_pair(["ibv_rc_pingpong", *flags.split()], own_ip=own_ip):
        assert "1000 iters in" in output
        assert "invalid data" not in output


@NETWORKS
@pytest.mark.parametrize("command", PERFTEST)
def test_perftest(host, own_ip, command):
    _, output = host.run_pair(command.split(), own_ip=own_ip)
    assert len(perftest.rows(output)) == (23 if "-a" in command else 1)


@pytest.mark.parametrize("mode", ["fastpath", "lowcpu"])
@pytest.mark.parametrize("command", ["ib_send_lat -e", "ib_write_bw", "ib_read_lat"])
def test_perftest_in_the_other_modes(host, mode, command):
    finish(host.freeflow("up", "--mode", mode))
    _, output = host.run_pair(command.split())
    assert len(perftest.rows(output)) == 1
    assert host.status()["hosts"][0]["mode"] == mode
