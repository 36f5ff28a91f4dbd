"""The package's units under systemd, on SoftRoCE. It runs in the guest, which it changes."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.engines import images, podman
from tests.system.idle import outcome
from tests.system.marks import long_on_softroce
from tests.system.transfer import Transfer
from tools.harness import guest_systemd, perftest
from tools.harness.host import Host, finish, wait_until

PACKAGE = Path("tools/packaging/freeflow.deb").absolute()
UNITS = ["freeflow", "freeflow-orchestrator"]


class Machine(Host):
    """Its process 1 is systemd."""

    def __init__(self):
        assert Path("/control/started").exists(), "outside the guest, this would harm the machine"
        self.init = subprocess.Popen(guest_systemd.COMMAND)
        enter = guest_systemd.await_prefix(self.init.pid, lambda path: Path(path).read_text())
        super().__init__(Path("/usr"), prefix=enter)
        self.environment = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}
        wait_until(lambda: self.is_active("systemd-journald"), "systemd")

    def is_active(self, unit):
        return outcome(self.spawn(["systemctl", "is-active", unit])) == (0, "active\n")

    def main_pid(self, unit):
        return int(self.run("systemctl", "show", "--value", "--property=MainPID", unit))

    def install(self):
        self.run("dpkg", "--no-triggers", "--install", PACKAGE)


@pytest.fixture(scope="module")
def lasting_machine():
    machine = Machine()
    try:
        Path("/dev/infiniband/uverbs0").chmod(0o666)  # as rdma-core's udev rule does
        machine.install()
        assert not machine.is_active("freeflow")
        Path("/etc/default/freeflow").write_text(f'FREEFLOW_FLAGS="--nic {os.environ["TEST_NIC"]}"')
        machine.run("systemctl", "enable", "--now", "freeflow")
        machine.apply("tenants: [{name: default, weight: 7}]")
        yield machine
    finally:
        machine.init.kill()
        machine.init.wait()


@pytest.fixture
def machine(lasting_machine):
    yield lasting_machine
    print(lasting_machine.run("journalctl", "--unit=freeflow*"))


def check_that_it_serves(machine):
    assert "weight: 7" in finish(machine.freeflow("export"))
    assert "rxe_ff0" in finish(machine.start(["ibv_devinfo"], ip="10.77.0.9"))
    assert machine.main_pid("freeflow") == machine.router_pid()


def test_the_daemons_have_their_own_user_and_no_capability(machine):
    user = int(machine.run("id", "-u", "freeflow"))
    for unit in UNITS:
        status = machine.run("cat", f"/proc/{machine.main_pid(unit)}/status")
        assert re.search(rf"^Uid:\s+{user}\s", status, re.MULTILINE)
        assert re.findall(r"Cap\w+:\s+(\w+)", status) == ["0" * 16] * 5
    host = machine.status()["hosts"][0]
    assert host["nic"].startswith(os.environ["TEST_NIC"])
    assert host["realtime"]


def test_programs_register_more_than_an_ordinary_user_may_lock(machine):
    command = ["ib_write_bw", "-s", 8 << 20, "-n", 5]
    assert perftest.rows(machine.run_pair(command, own_ip=False)[1])


@long_on_softroce
def test_podman_containers_run_ucx_and_serve_a_file_of_their_overlay_root(machine):
    machine.apply("{unknown_tenants: allow, tenants: [{name: default, weight: 7}]}")
    podman.set_up(machine, images.with_middleware(machine.scratch / "root"), "/run/freeflow")
    podman.check_ucx_perftest(machine, 1 << 18, 20)
    podman.check_file_on_overlay_root(machine)


def test_an_upgrade_replaces_both_daemons_under_a_transfer(machine):
    transfer = Transfer([machine, machine])
    before = set(map(machine.main_pid, UNITS))
    machine.install()
    assert all(map(machine.is_active, UNITS))
    assert not before & set(map(machine.main_pid, UNITS))
    transfer.assert_it_moves(10)
    transfer.assert_it_ends_whole()
    check_that_it_serves(machine)


@pytest.mark.parametrize("unit", UNITS)
def test_a_killed_daemon_comes_back(machine, unit):
    before = machine.main_pid(unit)
    machine.run("systemctl", "kill", "--signal=KILL", unit)
    wait_until(lambda: machine.main_pid(unit) != before and machine.is_active(unit), unit)
    check_that_it_serves(machine)


def test_commands_that_would_go_round_systemd_name_its_own(machine):
    assert "systemctl reload freeflow" in outcome(machine.freeflow("restart"))[1]
    finish(machine.freeflow("down"))
    wait_until(lambda: not any(map(machine.is_active, UNITS)), "the units to stop")
    assert "systemctl start freeflow" in outcome(machine.freeflow("up"))[1]
    machine.run("systemctl", "start", "freeflow")
    check_that_it_serves(machine)


def test_removing_the_package_stops_the_daemons(machine):
    pids = list(map(machine.main_pid, UNITS))
    assert all(pids)
    machine.run("dpkg", "--no-triggers", "--remove", "freeflow")
    assert not set(map(str, pids)) & set(machine.run("ls", "/proc").split())
