"""Upgrades of the chart, and nodes that die."""

import shutil

from tests.kubernetes.deployment import RPING_SERVER, SYSTEM, TREE, pod
from tests.system.idle import outcome
from tools.harness.host import wait_until

BUILDS = "/var/lib/kubelet/device-plugins/freeflow"


class Transfers:
    """Checked by rping: one between the nodes, and one within a node."""

    def __init__(self, cluster):
        self.cluster = cluster
        pods = [pod("server", "n1", RPING_SERVER), pod("near", "n1"), pod("far", "n2")]
        self.address = cluster.start(*pods)[0]
        cluster.await_listeners("server")
        command = ["timeout", 600, "rping", "-c", "-V", "-a", self.address]
        self.clients = {name: cluster.spawn(name, *command) for name in ["near", "far"]}
        self.assert_they_move()

    def assert_they_move(self):
        for name, client in self.clients.items():
            start = self.cluster.container(name)["requests"]
            wait_until(
                lambda n=name, c=client, s=start: c.poll() is not None
                or self.cluster.container(n)["requests"] > s + 100,
                "the transfer",
            )
            assert client.poll() is None, outcome(client)[1]
            assert self.cluster.container(name)["errors"] == 0


def next_release(cluster, tag):
    """An image whose library differs."""
    tree = shutil.copytree(TREE, cluster.sandbox.scratch / f"tree-{tag}")
    library = tree / "lib/libffl.so"
    library.chmod(0o644)
    library.write_bytes(library.read_bytes() + tag.encode())
    image = cluster.image(f"freeflow:{tag}", tree)
    for node in cluster.nodes.values():
        node.load(image)
    return image.tag


def names_of_agents(cluster):
    return {item["metadata"]["name"] for n in cluster.nodes for item in cluster.agent_pods(n)}


def await_one_agent_each(cluster):
    wait_until(lambda: len(names_of_agents(cluster)) == len(cluster.nodes), "the old pods to go")


def test_transfers_survive_upgrades_and_a_rollback(cluster):
    transfers = Transfers(cluster)
    steps = [
        lambda: cluster.helm("upgrade", f"--set=image={next_release(cluster, 'b')}"),
        lambda: cluster.helm(
            "upgrade", f"--set=image={next_release(cluster, 'c')}", "--set=routerFlags={--shards=2}"
        ),
        lambda: cluster.plane.helm("rollback", "freeflow", SYSTEM),
    ]
    for number, step in enumerate(steps):
        before = names_of_agents(cluster)
        step()
        cluster.await_agents()
        await_one_agent_each(cluster)
        assert not before & names_of_agents(cluster)
        transfers.assert_they_move()
        cluster.start(pod(f"new{number}", "n2"))
        assert cluster.reaches(f"new{number}", transfers.address)
        assert cluster.reaches("far", transfers.address)
    assert len(cluster.nodes["n1"].run("ls", BUILDS).split()) == 2


def test_an_upgrade_that_cannot_start_leaves_the_old_router_running(cluster):
    transfers = Transfers(cluster)
    flags = ["--reuse-values", "--set=routerFlags={--no-such-flag}"]
    cluster.plane.helm("upgrade", "freeflow", cluster.chart, SYSTEM, *flags)
    cluster.await_warning("has not taken over", namespace="kube-system")
    transfers.assert_they_move()
    cluster.plane.helm("rollback", "freeflow", SYSTEM)
    cluster.await_agents()
    await_one_agent_each(cluster)
    transfers.assert_they_move()
    cluster.start(pod("new1", "n1"), pod("new2", "n2"))
    assert all(cluster.reaches(name, transfers.address) for name in ["new1", "new2"])


def test_a_node_that_boots_again_gives_its_pods_new_nics(cluster):
    template = pod("server", "n2", RPING_SERVER)
    cluster.start(stateful_set(template), pod("client", "n1"))
    cluster.await_listeners("server-0")
    cluster.nodes["n2"].power_off()
    cluster.nodes["n2"].boot()
    wait_until(lambda: cluster.reaches("client", address_of(cluster, "server-0")), "the server")
    assert len(cluster.nics()) == 2
    cluster.await_agents()


def stateful_set(template):
    name, labels = template["metadata"]["name"], template["metadata"]["labels"]
    return {
        "apiVersion": "apps/v1",
        "kind": "StatefulSet",
        "metadata": {"name": name},
        "spec": {
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": template["spec"]},
        },
    }


def address_of(cluster, name):
    """An address that leads nowhere, while it has no NIC."""
    return cluster.container(name).get("address", "10.244.9.9")


def test_a_stateful_sets_pod_starts_on_the_other_node_once_its_dead_node_is_deleted(cluster):
    template = pod("server", "n2", RPING_SERVER)
    del template["spec"]["nodeSelector"]
    cluster.start(pod("client", "n1"))
    cluster.kubectl("cordon", "n1")
    cluster.start(stateful_set(template))
    cluster.await_listeners("server-0")
    cluster.kubectl("uncordon", "n1")
    assert cluster.container("server-0")["host"] == "n2"

    cluster.nodes.pop("n2").power_off()
    cluster.kubectl("delete", "node", "n2")
    wait_until(lambda: len(cluster.status()["hosts"]) == 1, "the node to stop being a member")
    assert not cluster.container("server-0")
    # Kubernetes gives the node up to a minute to come back.
    moved = ["--for=jsonpath={.spec.nodeName}=n1", "--timeout=5s", "-n", cluster.namespace]
    assert any(
        cluster.sandbox.succeeds("kubectl", "wait", "pod/server-0", *moved) for _ in range(30)
    )
    cluster.await_listeners("server-0")
    assert cluster.reaches("client", address_of(cluster, "server-0"))
    wait_until(lambda: {nic["spec"]["node"] for nic in cluster.nics()} == {"n1"}, "its NIC to go")
