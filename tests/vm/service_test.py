"""The package's unit for the agent, under systemd in a guest."""

from pathlib import Path

from tests.system.idle import outcome
from tests.system.marks import slow, soft_only
from tests.vm.guests import GUEST_IP
from tools.harness import guest_systemd
from tools.harness.host import wait_until
from tools.harness.virtual_machine import AS_USER, VirtualMachine

PACKAGE = Path("tools/packaging/freeflow.deb").absolute()
UNIT = "freeflow-agent"


@slow
@soft_only
def test_the_unit_serves_any_user_and_comes_back_when_it_is_killed(host):
    with VirtualMachine(host, [PACKAGE], ip=GUEST_IP) as guest:
        guest.stop_agent()
        _, pid = guest.with_pid(guest_systemd.COMMAND)
        enter = guest_systemd.await_prefix(pid, lambda path: guest.run("cat", path))

        def says(text, *command):
            status, output = outcome(guest.spawn([*enter, *command]))
            return status == 0 and text in output

        devinfo = [*AS_USER, "/usr/bin/freeflow", "run", "--", "ibv_devinfo", "-v"]
        wait_until(lambda: says("active", "systemctl", "is-active", "systemd-journald"), "systemd")
        guest.run(*enter, "dpkg", "--no-triggers", "--install", PACKAGE)
        guest.run(*enter, "systemctl", "enable", "--now", UNIT)
        assert says(GUEST_IP, *devinfo)
        members = guest.run(
            *enter, "cat", f"/sys/fs/cgroup/system.slice/{UNIT}.service/cgroup.procs"
        )
        assert members == guest.run(
            *enter, "systemctl", "show", "--value", "--property=MainPID", UNIT
        )
        guest.run(*enter, "systemctl", "kill", "--signal=KILL", UNIT)
        wait_until(lambda: says("NRestarts=1", "systemctl", "show", UNIT), "the restart")
        wait_until(lambda: says(GUEST_IP, *devinfo), "the NIC")
