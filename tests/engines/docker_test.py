"""Stock programs in the containers of Docker and Compose, with FreeFlow's CDI devices."""

import json
import re

import pytest

from tests.engines.machine import TREE
from tests.system.idle import outcome
from tests.system.marks import slow
from tools.harness import perftest
from tools.harness.host import STOCK_PORT, calibrated, finish, wait_until
from tools.harness.kubernetes import docker, images
from tools.harness.kubernetes.images import RDMA_TAG
from tools.harness.kubernetes.installation import Installation
from tools.harness.kubernetes.programs import UnsupportedError
from tools.harness.kubernetes.sandbox import Sandbox

OWN_NETWORK = "--network=own"
CONFINED = ["--user=1000", "--read-only", "--cap-drop=all", "--security-opt=no-new-privileges"]
PINGS = 5


@pytest.fixture(scope="module", params=["26", pytest.param("28", marks=slow)])
def module_host(request):
    try:
        sandbox = Sandbox()
    except UnsupportedError as error:
        pytest.skip(str(error))
    with sandbox:
        machine = sandbox.add_host(1)
        host = Installation(machine, TREE)
        devices = machine.run("freeflow", "config", "cdi", "--tenant=blue", "--tenant=red")
        machine.write("/etc/cdi/freeflow.json", devices)
        if request.param == "26":
            machine.write("/etc/docker/daemon.json", json.dumps({"features": {"cdi": True}}))
        docker.start(machine, images.rdma(sandbox.scratch, mpi=False), request.param)
        machine.run("docker", "network", "create", "own")
        yield host


@pytest.fixture
def host(module_host):
    """Removing a test's containers has to leave nothing of them behind."""
    yield module_host
    module_host.machine.run("sh", "-c", "docker ps -aq | xargs -r docker rm --force")
    module_host.wait_until_nothing_is_left()


def start(host, flags, *command, tenant="blue"):
    device = f"--device=freeflow/nic={tenant}"
    return host.machine.spawn(["docker", "run", device, *flags, RDMA_TAG, *command])


def start_server(host, *flags):
    names = ["--name=server", "--annotation=freeflow.name=trainer"]
    finish(start(host, ["--detach", *names, *flags], "rping", "-s", "-P"))
    wait_for_server(host)


def wait_for_server(host):
    wait_until(lambda: (host.container("trainer") or {}).get("cm_listeners"), "the server")


def server_address(host):
    template = "--format={{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}"
    return host.machine.run("docker", "inspect", template, "server").strip()


def ping(host, address, *flags, tenant="blue"):
    """How many pings came back with the right data, and what rping printed."""
    command = ["timeout", 30, "rping", "-c", "-v", "-V", "-C", PINGS, "-a", address]
    output = outcome(start(host, flags, *command, tenant=tenant))[1]
    return output.count("ping data"), output


def check_pings(host, address, *flags):
    count, output = ping(host, address, *flags)
    assert count == PINGS, output


def test_a_container_on_the_default_bridge_has_its_address_name_and_tenant(host):
    start_server(host)
    found = host.container("trainer")
    assert (found["tenant"], found["address"]) == ("blue", server_address(host))
    check_pings(host, server_address(host))


def test_containers_with_no_privilege_reach_each_other_by_name(host):
    start_server(host, OWN_NETWORK, *CONFINED)
    check_pings(host, "server", OWN_NETWORK, *CONFINED)


def test_another_tenant_on_the_same_network_is_refused(host):
    start_server(host, OWN_NETWORK)
    count, output = ping(host, "server", OWN_NETWORK, tenant="red")
    assert count == 0 and "RDMA_CM_EVENT_ADDR_ERROR" in output, output
    check_pings(host, "server", OWN_NETWORK)


def test_a_restarted_container_has_a_nic_again(host):
    start_server(host, OWN_NETWORK)
    host.machine.run("docker", "restart", "--time=0", "server")
    wait_for_server(host)
    check_pings(host, "server", OWN_NETWORK)


def test_a_container_that_ends_frees_its_nic_before_it_is_removed(host):
    assert "rxe_ff0" in finish(start(host, ["--name=ended"], "ibv_devinfo"))
    host.wait_until_nothing_is_left()
    assert host.machine.run("docker", "ps", "--all", "--format={{.Names}}") == "ended\n"


def test_a_container_that_asks_for_no_device_is_left_alone(host):
    maps = host.machine.run("docker", "run", RDMA_TAG, "cat", "/proc/self/maps")
    assert "libc.so" in maps and "libffl" not in maps


@pytest.mark.parametrize("mode", ["ro", "rw"])
def test_with_a_volume_at_dev_the_nic_is_mounted_elsewhere(host, mode):
    volume = host.machine.scratch / f"dev-{mode}"
    (volume / "shm").mkdir(parents=True)
    host.machine.run("cp", "--archive", "/dev/null", "/dev/urandom", "/dev/zero", volume)
    before = sorted(volume.rglob("*"))
    flags = [OWN_NETWORK, *CONFINED, f"--volume={volume}:/dev:{mode}"]
    start_server(host, *flags)
    check_pings(host, "server", *flags)
    assert finish(start(host, flags, "cat", "/etc/ld.so.preload")) == "/.freeflow/libffl.so\n"
    assert sorted(volume.rglob("*")) == before


def test_compose_runs_perftest_between_services_with_no_privilege(host):
    shared = {"image": RDMA_TAG, "devices": ["freeflow/nic=red"]}
    shared |= {"user": "1000", "read_only": True, "cap_drop": ["ALL"]}
    listens = {"test": f"ss -Hltn | grep -q :{STOCK_PORT}", "interval": "200ms", "retries": 300}
    program = ["ib_read_bw", "--iters=200"]
    services = {
        "server": {**shared, "command": program, "healthcheck": listens},
        "client": {
            **shared,
            "command": [*program, "server"],
            "depends_on": {"server": {"condition": "service_healthy"}},
        },
    }
    host.machine.write("compose.yaml", json.dumps({"services": services}))

    def attempt():
        output = host.machine.run("docker", "compose", "up", "--abort-on-container-failure")
        return perftest.rows(re.sub(r"(?m)^.*client-1 +\| ", "", output)), output

    before = host.bytes_carried()
    assert calibrated(attempt)[0][0]["#iterations"] == 200
    assert host.bytes_carried() - before >= 65536 * 200
