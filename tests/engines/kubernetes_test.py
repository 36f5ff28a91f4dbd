"""The manifests, the controller and the node's installer, with a real API server.

The tests take kubelet's part: they call the CNI plugin, and report each pod's address.
"""

import json
import re
from pathlib import Path

import pytest
import yaml

from tests.engines.api_server import ApiServer
from tests.engines.sandbox import Sandbox
from tests.system.idle import outcome
from tools.harness.host import finish, wait_until

MANIFESTS = Path("tools/installed/share/freeflow/kubernetes/freeflow.yaml").absolute()
BASE = "tenants:\n  - name: training\n    quota: {qps: 64}\n    containers:\n"


@pytest.fixture(scope="module")
def cluster(module_machine):
    server = ApiServer(module_machine)
    server.kubectl("apply", "--validate=strict", "--warnings-as-errors", "-f", MANIFESTS)
    token = server.kubectl("create", "token", "controller", "--namespace=freeflow").strip()
    server.base, server.log = server.folder / "base.yaml", server.folder / "controller.log"
    server.base.write_text(BASE)
    program = module_machine.tree / "libexec/freeflow/kubernetes-controller"
    flags = [f"--kubeconfig={server.kubeconfig('controller', token)}", f"--base={server.base}"]
    module_machine.spawn(["sh", "-c", 'exec "$@" 2>"$0"', server.log, program, *flags])
    return server


def tenant(machine, name):
    tenants = json.loads(finish(machine.freeflow("export", "--json")))["tenants"]
    return next((entry for entry in tenants if entry["name"] == name), {})


def start_pod(cluster, namespace, name, **metadata):
    sandbox = Sandbox(cluster.machine, kubernetes=True)
    spec = {"containers": [{"name": "c", "image": "none"}]}
    cluster.create("Pod", {"namespace": namespace, "name": name, **metadata}, spec)
    sandbox.variables["CNI_ARGS"] = f"K8S_POD_NAMESPACE={namespace};K8S_POD_NAME={name}"
    assert sandbox.call("ADD") == sandbox.result
    report(cluster, namespace, name, podIPs=[{"ip": ip} for ip in sandbox.addresses])
    return sandbox


def report(cluster, namespace, name, **status):
    patch = json.dumps({"status": status})
    cluster.kubectl("patch", "pod", name, "-n", namespace, "--subresource=status", "-p", patch)


def test_a_namespace_is_a_tenant_and_annotations_are_rates_under_the_pods_name(machine, cluster):
    cluster.create("Namespace", {"name": "training"})
    long_name = "a-job-with-a-long-name." * 4 + "0"
    egress, ingress = "kubernetes.io/egress-bandwidth", "kubernetes.io/ingress-bandwidth"
    pods = [
        start_pod(cluster, "training", "typo", annotations={egress: "fast"}),
        start_pod(cluster, "training", long_name, annotations={egress: "10G", ingress: "40G"}),
        start_pod(cluster, "kube-system", "skipped"),
    ]
    wait_until(lambda: "containers" in tenant(machine, "training"), "the rate")
    [name] = {c["name"] for c in machine.status()["containers"]} - {"typo"}
    assert tenant(machine, "training") == {
        "name": "training",
        "quota": {"qps": 64},
        "containers": [{"name": name, "rate": "10Gbit"}],
    }
    assert machine.container("typo")["tenant"] == "training"
    wait_until(lambda: f"training/typo: {egress} 'fast'" in cluster.log.read_text(), "a warning")
    for pod in pods:
        pod.call("DEL")


def test_a_network_policy_decides_connections_as_pods_and_the_api_server_change(machine, cluster):
    def allows(*arguments):
        explain = machine.freeflow("explain", "--json", "--tenant=shop", *arguments)
        return json.loads(finish(explain))["allowed"]

    cluster.create("Namespace", {"name": "shop"})
    pods = [start_pod(cluster, "shop", name, labels={"app": name}) for name in ["db", "web", "x"]]
    assert allows("x", "db", "--port=7471")
    ingress = {
        "from": [{"podSelector": {"matchLabels": {"app": "web"}}}],
        "ports": [{"port": 7471}],
    }
    spec = {"podSelector": {"matchLabels": {"app": "db"}}, "ingress": [ingress]}
    cluster.create("NetworkPolicy", {"namespace": "shop", "name": "db"}, spec)
    wait_until(lambda: not allows("x", "db", "--port=7471"), "the rules")
    wait_until(lambda: allows("x", "web", "--port=1"), "the last pod's address")
    assert (allows("web", "db", "--port=7471"), allows("web", "db", "--port=1")) == (True, False)

    cluster.process.kill()
    wait_until(lambda: "cannot follow pods" in cluster.log.read_text(), "a warning")
    assert not allows("x", "db", "--port=7471")
    cluster.start()
    cluster.kubectl("label", "pod", "x", "-n", "shop", "--overwrite", "app=web")
    wait_until(lambda: allows("x", "db", "--port=7471"), "the new label")
    report(cluster, "shop", "x", phase="Failed")
    wait_until(lambda: not allows("x", "db", "--port=7471"), "the pod's end")

    cluster.base.write_text("tenants: [{name: training, rate: fast}]")
    cluster.kubectl("delete", "networkpolicy", "db", "-n", "shop")
    wait_until(lambda: allows("x", "db", "--port=1"), "the rules to go")
    assert tenant(machine, "training")["quota"] == {"qps": 64}
    wait_until(lambda: 'rate "fast"' in cluster.log.read_text(), "a warning")
    for pod in pods:
        pod.call("DEL")


def test_the_manifests_name_programs_and_flags_that_there_are(machine):
    version = finish(machine.freeflow("--version")).strip()
    workloads = [item for item in yaml.safe_load_all(MANIFESTS.read_text()) if "spec" in item]
    containers = [c for item in workloads for c in item["spec"]["template"]["spec"]["containers"]]
    assert len(containers) == 4
    for container in containers:
        program, *flags = container["command"] + container.get("args", [])
        usage = machine.run(
            machine.tree / (Path("/usr/bin") / program).relative_to("/usr"), "--help"
        )
        assert {flag.split("=")[0] for flag in flags} <= set(re.findall(r"--[\w-]+", usage))
        assert container["image"] == f"freeflow:{version}"


def test_the_node_gets_a_plugin_that_needs_none_of_its_libraries_and_stays_in_its_network(machine):
    node = machine.scratch / "a node"
    network = node / "net.d/10-pods.conflist"
    network.parent.mkdir(parents=True)
    original = {"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge"}]}
    installer = [machine.tree / "libexec/freeflow/kubernetes-node", f"--cni-conf={network.parent}"]
    flags = [f"--prefix={node}/opt", f"--cni-bin={node}/cni", f"--dir={machine.folder}"]
    process = machine.spawn([*installer, *flags])
    assert "has no network yet" in process.stdout.readline()
    for _ in range(2):
        network.with_suffix(".draft").write_text(json.dumps(original))
        network.with_suffix(".draft").replace(network)
        assert process.stdout.readline() == "The plugin is in the network.\n"
    process.terminate()
    assert outcome(process) == (0, "")

    sandbox = Sandbox(machine, **json.loads(network.read_text())["plugins"][1])
    sandbox.plugin = node / "cni/freeflow"
    sandbox.call("ADD", CNI_ARGS="K8S_POD_NAMESPACE=blue;K8S_POD_NAME=web")
    assert machine.container("web")["tenant"] == "blue"
    sandbox.call("DEL")
    command = node / "opt/bin/freeflow"
    assert json.loads(machine.run(command, "config", "hook"))["hook"]["path"] == str(command)
    trace = machine.run("env", "LD_DEBUG=libs", command, "--version")
    loaded = re.findall(r"calling init: (.*)", trace[trace.index("transferring control") :])
    assert loaded and all(path.startswith(str(node)) for path in loaded)
    machine.run(*installer, "--remove")
    assert json.loads(network.read_text()) == original
