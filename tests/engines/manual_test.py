"""Runs every example of docs/engines.md as it is printed. Only IMAGE is replaced."""

import re

import pytest

from tests.engines.machine import TREE
from tests.system.examples import read_examples
from tests.system.marks import slow
from tools.harness import perftest
from tools.harness.host import STOCK_PORT, calibrated, wait_until
from tools.harness.kubernetes import docker, images
from tools.harness.kubernetes.control_plane import ControlPlane
from tools.harness.kubernetes.installation import Installation
from tools.harness.kubernetes.node import CONTAINERD_CONFIGURATION, Node
from tools.harness.kubernetes.programs import UnsupportedError
from tools.harness.kubernetes.sandbox import Sandbox

PERFTEST_BYTES = 65536 * 5000
EXAMPLES = read_examples("docs/engines.md", IMAGE=images.RDMA_TAG)
TESTED = set()


def examples(heading):
    """Gives the test the blocks under that heading. A test unpacks them, so it misses none."""
    TESTED.add(heading)
    return pytest.mark.parametrize("blocks", [EXAMPLES[heading]], ids=[heading])


def type_in(host, block):
    """Like a reader, it lets a server start before it enters the next line."""
    output = ""
    for line in block.splitlines():
        output += host.machine.run("bash", "-o", "pipefail", "-ec", line)
        if server := re.match(r"(\w+) run -d --name (\w+)", line):
            wait_for_server(host, *server.groups())
    return output


def wait_for_server(host, engine, name):
    pid = host.machine.run(engine, "inspect", "--format={{.State.Pid}}", name).strip()
    sockets = ["nsenter", f"--target={pid}", "--net", "ss", "-Hltn", f"sport = {STOCK_PORT}"]
    wait_until(lambda: host.machine.run(*sockets), "the server")


def check_perftest(host, block, clean_up):
    def attempt():
        try:
            # Compose puts the service's name before each line.
            output = re.sub(r"(?m)^.*client-1 +\| ", "", type_in(host, block))
            return perftest.rows(output), output
        finally:
            host.machine.run("sh", "-ec", clean_up)

    before = host.bytes_carried()
    assert calibrated(attempt)[0][0]["#bytes"] == 65536
    assert host.bytes_carried() - before >= PERFTEST_BYTES
    host.wait_until_nothing_is_left()


def write_cdi_file(host):
    [commands] = EXAMPLES["With a CDI device"]
    type_in(host, commands)


def write_network(host):
    [network] = EXAMPLES["With a CNI network"]
    host.machine.write("/etc/cni/net.d/rdma.conflist", network)


@pytest.fixture(scope="module")
def sandbox():
    try:
        made = Sandbox()
    except UnsupportedError as error:
        pytest.skip(str(error))
    with made:
        yield made


@pytest.fixture(scope="module")
def image(sandbox):
    return images.rdma(sandbox.scratch, mpi=False)


@pytest.fixture(scope="module")
def docker_host(sandbox, image):
    host = Installation(sandbox.add_host(1), TREE)
    write_cdi_file(host)
    host.machine.write("/etc/docker/daemon.json", EXAMPLES["Docker"][0])
    docker.start(host.machine, image)
    return host


@pytest.fixture(scope="module")
def podman_host(sandbox, image):
    host = Installation(sandbox.add_host(2), TREE)
    host.machine.run("podman", "load", "--input", image.archive)
    return host


@pytest.fixture(scope="module")
def control_plane(sandbox):
    return ControlPlane(sandbox, controllers=False)


def test_every_example_has_a_test():
    assert set(EXAMPLES) == TESTED


@examples("With a CDI device")
def test_the_cdi_file_has_a_device_for_each_tenant(podman_host, blocks):
    [commands] = blocks
    type_in(podman_host, commands)
    written = podman_host.machine.run("cat", "/etc/cdi/freeflow.json")
    assert sorted(re.findall(r'"name": "(\w+)"', written)) == ["blue", "cni", "red"]


@examples("Docker")
def test_docker_runs_perftest(docker_host, blocks):
    _daemon_json, commands = blocks
    check_perftest(docker_host, commands, "docker rm --force server; docker network rm rdma")


@examples("Compose")
def test_compose_runs_perftest(docker_host, blocks):
    services, commands = blocks
    docker_host.machine.write("compose.yaml", services)
    check_perftest(docker_host, commands, "docker compose down")


@examples("Podman")
def test_podman_takes_a_cdi_device(podman_host, blocks):
    [commands] = blocks
    write_cdi_file(podman_host)
    assert "rxe_ff0" in type_in(podman_host, commands)
    podman_host.wait_until_nothing_is_left()


@examples("With a CNI network")
def test_the_network_gives_its_containers_a_nic_in_its_tenant(podman_host, blocks):
    [network] = blocks
    podman_host.machine.write("/etc/cni/net.d/rdma.conflist", network)
    podman_host.machine.run("podman", "run", "-d", "--name=c", "--network=rdma", images.RDMA_TAG)
    assert podman_host.container("c")["tenant"] == "blue"
    podman_host.machine.run("podman", "rm", "--force", "--time=0", "c")
    podman_host.wait_until_nothing_is_left()


@examples("The hook in Podman and CRI-O")
def test_podman_runs_perftest_over_the_network(podman_host, blocks):
    set_up, commands = blocks
    write_network(podman_host)
    type_in(podman_host, set_up)
    check_perftest(podman_host, commands, "podman rm --force --time=0 server")


@examples("Images")
def test_doctor_checks_an_image(podman_host, blocks):
    [commands] = blocks
    assert "has what RDMA programs need" in type_in(podman_host, commands)


@examples("The hook in containerd")
@pytest.mark.parametrize("number, version", [(3, "1.7"), pytest.param(4, "2", marks=slow)])
def test_a_container_of_cri_has_the_nic_and_containerds_limit_of_open_files(
    control_plane, image, number, version, blocks
):
    commands, runtime_table = blocks
    node = Node(control_plane, number, version, [image])
    host = Installation(node.machine, TREE)
    node.run("rm", "/etc/cni/net.d/10-pods.conflist")
    write_network(host)
    type_in(host, commands)
    other_tables = CONTAINERD_CONFIGURATION.rpartition("[plugins.")[0]
    node.machine.write("/etc/containerd/config.toml", other_tables + runtime_table)
    node.restart_runtime()

    pod = f"on-{node.name}"
    spec = {"nodeName": node.name, "containers": [{"name": "main", "image": image.tag}]}
    control_plane.apply(
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": pod}, "spec": spec}
    )
    control_plane.kubectl("wait", "--for=condition=Ready", "--timeout=120s", f"pod/{pod}")
    address = control_plane.get("pod", pod)["status"]["podIP"]
    inside = ["exec", pod, "--", "sh", "-c"]
    assert f"::ffff:{address}, RoCE v2" in control_plane.kubectl(*inside, "ibv_devinfo -v")
    own_limit = int(node.run("sh", "-c", "ulimit -Hn"))
    assert int(control_plane.kubectl(*inside, "ulimit -Hn")) == own_limit > 1024
