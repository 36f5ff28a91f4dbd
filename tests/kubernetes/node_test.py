"""FreeFlow on nodes as clusters have them, and beside the other things that run there."""

import json
from functools import partial

import pytest

from tests.kubernetes.deployment import FOLDER, RPING_SERVER, SYSTEM, TREE, network_policy, pod
from tests.system.idle import outcome
from tools.harness.host import finish, wait_until
from tools.harness.kubernetes.installation import Installation

# containerd 1.7 does not tell a pod's address, so it gets the network with a second interface.
NODES = [{"containerd": "1.7", "cni": "multus"}, {"containerd": "2", "cni": "cilium"}]
GIDS = "ibv_devinfo -v | grep -o '::ffff:[0-9.]*'"


@pytest.fixture(scope="module")
def lasting_cluster(bare_cluster):
    """n2 has the package running, and was tainted while the chart was installed."""
    cluster = bare_cluster
    Installation(cluster.nodes["n2"].machine, TREE)
    cluster.settings = settings_of(cluster)
    cluster.kubectl("taint", "node", "n2", "nvidia.com/gpu=present:NoSchedule")
    cluster.helm("install")
    cluster.kubectl("taint", "node", "n2", "nvidia.com/gpu-")
    return cluster


def settings_of(cluster):
    digest = "find /etc/cni /etc/containerd /opt -type f | sort | xargs sha256sum"
    return [node.run("sh", "-c", digest) for node in cluster.nodes.values()]


def test_it_works_beside_multus_and_cilium_and_changes_no_setting_of_a_node(cluster):
    addresses = cluster.start(pod("a", "n1", RPING_SERVER), pod("b", "n2", RPING_SERVER))
    assert "net1" in cluster.run("a", "ip", "address")
    for name, own, other in zip("ab", addresses, reversed(addresses), strict=True):
        assert set(cluster.run(name, "sh", "-c", GIDS).split()) == {f"::ffff:{own}"}
        cluster.await_listeners("a" if name == "b" else "b")
        assert cluster.reaches(name, other)
    assert settings_of(cluster) == cluster.settings
    cluster.start(pod("plain", "n1", limits={}))
    files = {cluster.run(name, "bash", "-c", "ulimit -Hn") for name in ["a", "plain"]}
    assert files == {cluster.nodes["n1"].run("bash", "-c", "ulimit -Hn")}


def test_pods_on_the_hosts_network_have_its_address_and_their_namespaces_policies(cluster):
    other = cluster.new_namespace()
    address, *_ = cluster.start(
        pod("server", "n1", RPING_SERVER, hostNetwork=True),
        pod("beside", "n1", hostNetwork=True),
        pod("far", "n2", hostNetwork=True),
        pod("inner", "n2"),
    )
    cluster.start(pod("outsider", "n1", hostNetwork=True), namespace=other)
    cluster.await_listeners("server")
    assert address == cluster.nodes["n1"].address
    assert all(cluster.reaches(name, address) for name in ["beside", "far", "inner"])
    assert not cluster.reaches(f"{other}/outsider", address)
    cluster.create(network_policy("none", {"app": "server"}))
    wait_until(lambda: not cluster.reaches("far", address), "the policy")
    assert not cluster.reaches("beside", address)


def test_a_confined_pod_with_a_read_only_dev_has_its_nic_and_its_sidecar_has_none(cluster):
    [address] = cluster.start(pod("server", "n1", RPING_SERVER))
    confined = {
        "securityContext": {
            "runAsUser": 1000,
            "readOnlyRootFilesystem": True,
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "volumeMounts": [{"name": "dev", "mountPath": "/dev", "readOnly": True}],
        "terminationMessagePath": "/tmp/end",
    }
    node = cluster.nodes["n2"]
    node.run("sh", "-ec", "mkdir /opt/dev; cd /opt/dev; mkdir pts shm mqueue; cp -a /dev/null .")
    volumes = [{"name": "dev", "hostPath": {"path": "/opt/dev"}}]
    client = pod("client", "n2", container=confined, volumes=volumes)
    client["spec"]["containers"].append({"name": "sidecar", "image": "local/rdma:1"})
    cluster.start(client)
    cluster.await_listeners("server")
    assert cluster.reaches("client", address)
    assert "freeflow" not in node.run("ls", "/opt/dev")
    look = [
        "exec",
        "-n",
        cluster.namespace,
        "client",
        "-c",
        "sidecar",
        "--",
        "ls",
        "-A",
        "/",
        "/dev",
    ]
    assert "freeflow" not in cluster.kubectl(*look)
    cluster.delete("pod/client")
    node.run("rm", "-r", "/opt/dev")


@pytest.mark.parametrize("node", ["n1", "n2"])
def test_a_pod_that_gives_itself_another_address_has_a_nic_with_its_own(cluster, node):
    [taken] = cluster.start(pod("other", node))
    script = f"""own=$(ip -o -4 address show eth0 | grep -o 'inet [^ ]*'); ip address flush eth0
        ip address add {taken}/32 dev eth0; ip address add ${{own#inet }} dev eth0"""
    changer = pod("changer", node, script)["spec"]["containers"][0]
    changer.update(name="changer", resources={})
    changer["securityContext"] = {"capabilities": {"add": ["NET_ADMIN"]}}
    [own] = cluster.start(pod("changed", node, initContainers=[changer]))
    assert taken in cluster.run("changed", "ip", "address")
    assert [cluster.container(name)["address"] for name in ["other", "changed"]] == [taken, own]


def test_a_pod_may_ask_for_a_rail_and_only_nodes_that_have_it_offer_it(cluster):
    cluster.start(pod("first", "n1", limits={"freeflow/rail0": 1}))
    assert "rxe_ff0" in cluster.run("first", "ibv_devices")
    cluster.create(pod("second", "n1", limits={"freeflow/rail1": 1}))
    cluster.await_warning("second", "Insufficient freeflow/rail1")


def test_an_image_that_cannot_use_its_nic_is_an_event(cluster):
    providers = "/usr/lib/x86_64-linux-gnu/libibverbs"
    hidden = {"volumeMounts": [{"name": "none", "mountPath": providers}]}
    cluster.start(pod("bare", "n1", container=hidden, volumes=[{"name": "none", "emptyDir": {}}]))
    cluster.await_warning("bare BadImage", "lacks the rxe provider")


def test_other_pods_start_while_the_router_is_down_and_one_that_asks_waits_for_it(cluster):
    cluster.signal("n1", "router", "SIGSTOP")
    cluster.await_warning("freeflow-", "router is down", namespace="kube-system")
    cluster.create(pod("asks", "n1", "ibv_devinfo", restartPolicy="Never"))
    cluster.start(pod("plain", "n1", limits={}))
    assert cluster.status_of("asks")["phase"] == "Pending"
    cluster.signal("n1", "router", "SIGKILL")
    assert cluster.await_phase("asks", "Succeeded", "Failed")["phase"] == "Succeeded"
    cluster.await_agents()


def test_a_transfer_outlives_the_agent_the_runtime_and_the_kubelet(cluster):
    address, _ = cluster.start(pod("server", "n1", RPING_SERVER), pod("client", "n2"))
    cluster.await_listeners("server")
    endless = cluster.spawn("client", "timeout", 200, "rping", "-c", "-V", "-a", address)
    node = cluster.nodes["n1"]
    kill = partial(cluster.signal, "n1", "agent", "SIGKILL")
    for number, restart in enumerate([kill, node.restart_runtime, node.restart_kubelet]):
        restart()
        wait_until(lambda: outcome(cluster.freeflow("doctor"))[0] == 0, "the node")
        cluster.await_agents()
        cluster.start(pod(f"new{number}", "n1"))
        assert cluster.reaches(f"new{number}", address)
    assert endless.poll() is None


def test_only_an_account_with_the_role_reads_the_metrics_whose_labels_are_kubernetes(cluster):
    cluster.start(pod("reader", "n1"), pod("other", "n2"))
    url = f"https://{cluster.nodes['n2'].address}:9470/metrics"
    account = "$(cat /var/run/secrets/kubernetes.io/serviceaccount/token)"

    def fetch(token):
        header = f'-H "Authorization: Bearer {token}"' if token else ""
        return cluster.run("reader", "sh", "-c", f"curl -sk {header} {url}")

    for token, refusal in [("", "Unauthorized"), ("guess", "Unauthorized"), (account, "Forbidden")]:
        assert fetch(token).startswith(refusal)
    subject = f"--serviceaccount={cluster.namespace}:default"
    cluster.kubectl("create", "clusterrolebinding", "x", "--clusterrole=freeflow-metrics", subject)
    wait_until(lambda: fetch(account).startswith("# HELP"), "the role")
    page = fetch(account)
    cluster.sandbox.run("promtool", "check", "metrics", text=page)
    labels = f'tenant="{cluster.namespace}",namespace="{cluster.namespace}",pod="other"'
    assert f"freeflow_container_requests_total{{{labels}}} 0" in page and "container=" not in page
    for name in ["orchestrator_store_up", "orchestrator_policy_enforced", "router_ready"]:
        assert f"\nfreeflow_{name} 1\n" in page


def test_a_namespaces_administrator_can_see_its_nics_and_cannot_write_them(cluster):
    cluster.kubectl(
        "create", "rolebinding", "x", "--clusterrole=admin", "--user=u", "-n", cluster.namespace
    )

    def may(verb):
        asking = ["auth", "can-i", verb, "nics", "--as=u", "-n", cluster.namespace]
        return cluster.sandbox.succeeds("kubectl", *asking)

    wait_until(lambda: may("list"), "the role")
    assert not any(map(may, ["create", "patch", "update", "delete"]))


def test_doctor_is_right_in_the_pod_and_on_the_node_and_no_command_starts_a_lone_host(cluster):
    node = cluster.nodes["n2"]
    on_node = ["env", f"FREEFLOW_DIR={FOLDER}", "freeflow"]
    reports = [
        finish(cluster.freeflow("doctor", "--json", container=c)) for c in ["agent", "router"]
    ]
    for report in [*reports, node.run(*on_node, "doctor", "--json")]:
        assert {check["result"] for check in json.loads(report)["checks"]} == {"ok"}
    assert len(json.loads(node.run("freeflow", "status", "--json"))["hosts"]) == 1
    node.run("sh", "-c", "echo 'tenants: []' >/run/policy")
    for words in ["up", "down", "restart", "run -- true", "detach x", "apply -f /run/policy"]:
        status, output = outcome(node.spawn([*on_node, *words.split()]))
        assert status != 0 and "with `helm upgrade`" in output, output

    cluster.signal("n2", "agent", "SIGKILL")
    wait_until(lambda: "DaemonSet" in outcome(node.spawn([*on_node, "doctor"]))[1], "an error")
    wait_until(lambda: node.machine.succeeds(*on_node, "doctor"), "the next agent")
    cluster.await_agents()


def test_a_router_for_cards_is_given_the_nodes_devices(cluster):
    flags = ["--set=nic=mlx5:all", "--show-only=templates/daemonset.yaml"]
    rendered = cluster.plane.helm("template", "freeflow", cluster.chart, SYSTEM, *flags)
    checked = ["create", "--dry-run=server", "-o=json"]
    spec = json.loads(cluster.kubectl(*checked, "-f", "-", text=rendered))["spec"]["template"][
        "spec"
    ]
    agent, router = spec["containers"]
    assert router["securityContext"]["privileged"] and "privileged" not in agent["securityContext"]
    assert "/dev/infiniband" in [mount["mountPath"] for mount in router["volumeMounts"]]
    assert "--nic=mlx5:all" in router["args"]
