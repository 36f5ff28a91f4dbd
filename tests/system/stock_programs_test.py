"""Debian's own RDMA programs, unmodified."""

from functools import partial

import pytest

from tests.system.marks import SANITIZED_HEAP, long_on_softroce, slow
from tools.harness import perftest
from tools.harness.host import finish

NETWORKS = pytest.mark.parametrize("own_ip", [True, False], ids=["own-ip", "host-network"])

# Without -N, perftest spends minutes on finding the peak of many QPs.
PERFTEST = [
    *(f"ib_{verb}_{kind}" for verb in ["send", "write", "read"] for kind in ["lat", "bw", "bw -a"]),
    *(f"ib_{verb}_bw {flag}" for verb in ["send", "write", "read"] for flag in ["-b", "-q 64 -N"]),
    *(f"ib_atomic_{kind}{flag}" for kind in ["lat", "bw"] for flag in ["", " -A CMP_AND_SWAP"]),
    *(f"ib_send_bw {flag}" for flag in ["-c UD", "-c UC", "--use-srq"]),
    *(f"ib_{verb}_{kind} -e" for verb in ["send", "read"] for kind in ["lat", "bw"]),
]


def variants(flags, always):
    """In the guest, those with none of `always` in them run only on request."""
    return [
        f if any(a in f for a in always) else pytest.param(f, marks=long_on_softroce) for f in flags
    ]


def test_ibv_devices_lists_the_virtual_device_alone(host):
    lines = finish(host.start(["ibv_devices"])).splitlines()
    assert [line.split()[0] for line in lines[2:]] == ["rxe_ff0"]


def test_ibv_devinfo_shows_an_active_port_with_the_containers_address(host):
    output = finish(host.start(["ibv_devinfo", "-v"], ip="10.77.3.4"))
    assert "PORT_ACTIVE" in output
    gids = [line.split(":", 1)[1].strip() for line in output.splitlines() if "GID[" in line]
    assert gids == ["fe80::5efe:a4d:304, RoCE v2", *7 * ["::ffff:10.77.3.4, RoCE v2"]]


@NETWORKS
@pytest.mark.parametrize(
    "flags",
    variants(["", "-g 0", "-g 1", "-g 0 -e", "-g 1 -e", "-g 1 -c", "-g 1 -N"], ["0 -e", "-c"]),
)
def test_ibv_rc_pingpong(host, own_ip, flags):
    for output in host.run_pair(["ibv_rc_pingpong", *flags.split()], own_ip=own_ip):
        assert "1000 iters in" in output
        assert "invalid data" not in output


@pytest.mark.parametrize("kind", ["uc", "ud", "srq"])
@pytest.mark.parametrize("flags", variants(["-c", "-g 0", "-g 1 -c", "-g 1 -e"], ["-g 1 -c"]))
def test_the_other_pingpongs(host, kind, flags):
    for output in host.run_pair([f"ibv_{kind}_pingpong", *flags.split()]):
        assert "1000 iters in" in output
        assert "invalid data" not in output


def test_ibv_asyncwatch_reports_an_event(host):
    watcher = host.start(["ibv_asyncwatch"])
    assert "async event FD" in watcher.stdout.readline()
    finish(host.freeflow("down"))
    assert "IBV_EVENT_DEVICE_FATAL" in watcher.communicate(timeout=60)[0]


def scaled(host, command):
    """SoftRoCE may be emulated, and is then a thousand times slower."""
    if host.nic == "soft":
        # A sanitizer checks each byte of every copy.
        return [*command.split(), *(["-n", 20] if SANITIZED_HEAP and "-a" in command else [])]
    if host.nic.startswith("mlx5"):
        # The model is too slow for the tens of gigabytes that these would send.
        return [*command.split(), *(["-n", 20] if "-a" in command or "-q" in command else [])]
    if command == "ib_send_lat -e":
        pytest.skip(
            "it takes any event for its send's, so it fails when SoftRoCE completes the reply "
            "first; on bare SoftRoCE too"
        )
    count = 5 if "-a" in command or "-q" in command else 50
    return [*command.replace("-a", "-s 1048576").split(), "-n", count]


@pytest.mark.parametrize(
    "command",
    [
        *variants(PERFTEST, ["_bw -a", "UD", "read_lat -e", "lat -A"]),
        *(pytest.param(f"ib_{verb}_lat -a", marks=slow) for verb in ["send", "write", "read"]),
    ],
)
def test_perftest_on_both_kinds_of_network(host, other_host, command):
    runs = [partial(host.run_pair, own_ip=True), partial(other_host.run_pair, own_ip=False)]
    words = scaled(host, command)
    # perftest times the processor's clock anew for each size.
    for run in runs if host.nic == "soft" and "-a" not in words else runs[:1]:
        assert len(perftest.rows(run(words)[1])) == (23 if "-a" in words else 1)


@pytest.mark.parametrize("mode", ["fastpath", "lowcpu"])
@pytest.mark.parametrize(
    "command", variants(["ib_send_lat -e", "ib_write_bw", "ib_read_lat"], ["read"])
)
def test_perftest_in_the_other_modes(host, mode, command):
    finish(host.freeflow("up", "--mode", mode))
    _, output = host.run_pair(scaled(host, command))
    assert len(perftest.rows(output)) == 1
    assert host.status()["hosts"][0]["mode"] == mode
