"""What a policy forbids stays forbidden: at every address, for IP too, and after a mishap."""

import os
import shutil
import signal

import pytest

from tests.system.idle import answers, idle, outcome, reaches
from tools.harness.host import finish, wait_until

DENY_ALL = "tenants: [{name: blue, rules: [{action: deny}]}]"
QUARANTINE = """
tenants:
  - name: default
    rules: [{action: deny, from: 10.77.0.1}, {action: deny, to: 10.77.0.1}, {action: allow}]
"""


def refusal(process):
    status, output = outcome(process)
    assert status != 0, output
    return output


def crash(host):
    for pid in [host.router_pid(), host.orchestrator_pid()]:
        os.kill(pid, signal.SIGKILL)
    wait_until(lambda: host.orchestrator_pid() is None, "the orchestrator's end")


@pytest.mark.parametrize("name", ["server", "client"])
def test_a_denial_of_the_ipv4_address_holds_over_ipv6(host, name):
    host.apply(QUARANTINE)
    first, second = ["10.77.0.1", "fd77::1"], ["10.77.0.2", "fd77::2"]
    at, caller = (first, second) if name == "server" else (second, first)
    host.start(["rping", "-s", "-P", "-a", at[1]], ip=at, name="server")
    wait_until(lambda: (host.container("server") or {}).get("cm_listeners"), "the server")
    client = ["rping", "-c", "-C", 1, "-a", at[1]]
    assert "REJECTED" in refusal(host.start(client, ip=caller))
    if name == "server":
        assert finish(host.freeflow("explain", "fd77::2", "fd77::1")).startswith("denied")
    else:
        finish(host.start(client, ip=["10.77.0.3", "fd77::3"]))


def test_a_quarantined_container_exchanges_no_ip_from_then_until_it_is_let_out(host):
    suspect = host.start(["bash"], ip=["10.77.0.1", "fd77::1"])
    neighbour = host.start(["bash"], ip=["10.77.0.2", "fd77::2"])
    wait_until(lambda: reaches(suspect, "10.77.0.2") and reaches(neighbour, "fd77::1"), "IP")
    host.apply(QUARANTINE)
    wait_until(lambda: not reaches(suspect, "10.77.0.2"), "the filter")
    assert not reaches(neighbour, "fd77::1")
    assert not answers(host, "10.77.0.1", ip="10.77.0.3")
    assert answers(host, "10.77.0.2", ip="10.77.0.3")
    finish(host.freeflow("restart"))
    assert not reaches(suspect, "fd77::2")
    host.apply("tenants: [{name: default, rules: [{action: allow, to: 10.77.0.1, port: 7471}]}]")
    wait_until(lambda: reaches(suspect, "10.77.0.2"), "one open port to bring IP back")


def test_an_ordinary_users_quarantine_stops_ip_too(user_host):
    user_host.apply(QUARANTINE)
    for address in ["10.77.0.1", "10.77.0.2"]:
        idle(user_host, ip=address)
    assert answers(user_host, "10.77.0.2", ip="10.77.0.3")
    assert not answers(user_host, "10.77.0.1", ip="10.77.0.3")


def test_a_host_whose_state_file_is_gone_runs_nothing_until_it_is_given_a_policy(host):
    host.apply(DENY_ALL)
    crash(host)
    for file in host.folder.glob("state.db*"):
        file.unlink()
    for command in [["run", "--", "true"], ["run", "--tenant=blue", "--", "true"], ["export"]]:
        assert "freeflow apply" in refusal(host.freeflow(*command))
    finish(host.freeflow("down"))
    assert "freeflow apply" in refusal(host.start(["true"]))
    host.apply("{unknown_tenants: allow, tenants: []}")
    finish(host.start(["true"]))


@pytest.fixture
def desktop(user_host):
    """Its folder is one that a reboot empties."""
    runtime = user_host.scratch / "run"
    user_host.run("mkdir", "-m700", runtime)
    del user_host.environment["FREEFLOW_DIR"]
    user_host.environment["XDG_RUNTIME_DIR"] = str(runtime)
    user_host.environment["XDG_STATE_HOME"] = str(user_host.scratch / "state")
    user_host.folder = runtime / "freeflow"
    return user_host


def test_a_policy_outlasts_a_reboot_and_an_unwritable_state_folder_stops_the_host(desktop):
    desktop.apply(DENY_ALL)
    crash(desktop)
    shutil.rmtree(desktop.folder)
    state = desktop.scratch / "state/freeflow"
    state.chmod(0o500)
    assert f"cannot write to {state}" in refusal(desktop.start(["true"]))
    state.chmod(0o700)
    assert "the policy has no tenant default" in refusal(desktop.start(["true"]))


def test_a_state_file_that_the_last_release_kept_in_the_hosts_folder_is_taken_along(desktop):
    desktop.apply(DENY_ALL)
    crash(desktop)
    for file in (desktop.scratch / "state/freeflow").glob("state.db*"):
        file.rename(desktop.folder / file.name)
    shutil.rmtree(desktop.scratch / "state")
    assert "the policy has no tenant default" in refusal(desktop.start(["true"]))
    assert "action: deny" in finish(desktop.freeflow("export"))
