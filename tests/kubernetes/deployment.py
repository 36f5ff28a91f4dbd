"""A cluster of real kubelets, and what an operator and a user do there."""

import itertools
import json
import shutil
from pathlib import Path

from tests.system.idle import outcome
from tools.harness.host import RunError, finish, wait_until
from tools.harness.kubernetes import images
from tools.harness.kubernetes.control_plane import ControlPlane
from tools.harness.kubernetes.node import start_nodes

TREE = Path("tools/installed").absolute()
PROGRAM = Path("tools/kubernetes/kubernetes").absolute()
CHART = Path("tools/kubernetes/chart").absolute()
SYSTEM = "--namespace=kube-system"
FOLDER = "/run/nri/freeflow"
NIC = {"freeflow/nic": 1}
RPING_PORT = 7174
RPING_SERVER = "trap exit TERM; while :; do rping -s -P & wait; done"
OPEN_POLICY = "{unknown_tenants: allow, tenants: []}"
NUMBERS = itertools.count(1)


def network_policy(name, selector=None, **spec):
    return {
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": {"name": name},
        "spec": {"podSelector": {"matchLabels": selector or {}}, **spec},
    }


def service(name, selector, **spec):
    metadata = {"name": name}
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": metadata,
        "spec": {"selector": selector, **spec},
    }


def pod(name, node, script=None, limits=NIC, metadata=None, container=None, **spec):
    """Of the image with stock programs. Its label `app` is its name."""
    main = {"name": "main", "image": images.RDMA_TAG, "resources": {"limits": limits}}
    if script:
        main["command"] = ["bash", "-c", script]
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "labels": {"app": name}, **(metadata or {})},
        "spec": {
            "nodeSelector": {"kubernetes.io/hostname": node},
            "terminationGracePeriodSeconds": 1,
            "containers": [{**main, **(container or {})}],
            **spec,
        },
    }


class Deployment:
    """A pod's name may be given as NAMESPACE/NAME."""

    def __init__(self, sandbox, kinds):
        self.sandbox = sandbox
        version = sandbox.run(TREE / "bin/freeflow", "--version").strip()
        self.plane = ControlPlane(sandbox)
        self.kubectl = self.plane.kubectl
        loaded = [images.rdma(sandbox.scratch), self.image(f"freeflow:{version}")]
        self.nodes = {n.name: n for n in start_nodes(self.plane, *kinds, images=loaded)}
        # Helm refuses the links that Bazel gives a test.
        self.chart = shutil.copytree(CHART, sandbox.scratch / "chart")
        self.namespace = "default"
        self._namespaces = []
        self._policy = OPEN_POLICY

    def image(self, tag, tree=TREE):
        extra = {"/usr/libexec/freeflow/kubernetes": PROGRAM}
        return images.freeflow(self.sandbox.scratch, tree, extra, tag)

    def helm(self, verb, *flags):
        """Installs or upgrades, and waits until the nodes offer their NICs."""
        self.plane.helm(verb, "freeflow", self.chart, SYSTEM, *flags)
        self.await_agents()

    def await_agents(self):
        try:
            self.kubectl("rollout", "status", "daemonset/freeflow", SYSTEM, "--timeout=150s")
            wait_until(lambda: all(map(self.offers_nics, self.nodes)), "the nodes' resources")
        except RunError as error:
            raise RunError(f"{error}\n{self.describe()}") from error

    def offers_nics(self, node):
        allocatable = self.plane.get("node", node)["status"]["allocatable"]
        return allocatable.get("freeflow/nic", "0") != "0"

    def set_policy(self, text):
        self._policy = text
        file = self.sandbox.scratch / "policy.yaml"
        file.write_text(text)
        flags = ["--reuse-values", f"--set-file=policy={file}"]
        self.plane.helm("upgrade", "freeflow", self.chart, SYSTEM, *flags)

    def new_namespace(self, **labels):
        name = f"space{next(NUMBERS)}"
        metadata = {"name": name, "labels": labels}
        self.plane.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
        self._namespaces.append(name)
        account = ["get", "serviceaccount", "default", "-n", name]
        wait_until(lambda: self.sandbox.succeeds("kubectl", *account), "the namespace's account")
        return name

    def enter_new_namespace(self):
        self.namespace = self.new_namespace()

    def clear(self):
        while self._namespaces:
            kinds = "statefulsets,pods,services,networkpolicies"
            self.kubectl("delete", kinds, "--all", "-n", self._namespaces.pop())
        if self._policy != OPEN_POLICY:
            self.set_policy(OPEN_POLICY)
        wait_until(lambda: self.nics() == [], "the NICs to go")

    def _split(self, name):
        return name.split("/") if "/" in name else (self.namespace, name)

    def create(self, *objects, namespace=None):
        """In the order given."""
        for item in objects:
            item["metadata"].setdefault("namespace", namespace or self.namespace)
        self.plane.apply(*objects)

    def start(self, *objects, namespace=None):
        """Also waits for the pods among them, and returns their addresses."""
        self.create(*objects, namespace=namespace)
        pods = [item["metadata"] for item in objects if item["kind"] == "Pod"]
        names = [f"{metadata['namespace']}/{metadata['name']}" for metadata in pods]
        return [self.await_phase(name, "Running")["podIP"] for name in names]

    def status_of(self, name):
        namespace, name = self._split(name)
        return self.plane.get("pod", name, namespace)["status"]

    def await_phase(self, name, *phases):
        wait_until(lambda: self.status_of(name)["phase"] in phases, f"{name} to be {phases}")
        return self.status_of(name)

    def delete(self, *names):
        self.kubectl("delete", "-n", self.namespace, *names)

    def spawn(self, name, *command):
        namespace, name = self._split(name)
        return self.plane.spawn_kubectl("exec", "-n", namespace, "-c", "main", name, "--", *command)

    def run(self, name, *command):
        return finish(self.spawn(name, *command), 120)

    def await_port(self, name, port):
        wait_until(lambda: self.run(name, "ss", "-Hltn", f"sport = {port}"), f"port {port}")

    def await_listeners(self, name, count=1):
        """Of RDMA-CM."""
        wait_until(lambda: self.container(name).get("cm_listeners", 0) >= count, "a listener")

    def reaches(self, name, address, port=RPING_PORT):
        """By RDMA-CM, with the data checked."""
        command = ["timeout", 20, "rping", "-c", "-V", "-C", 2, "-a", address, "-p", port]
        return outcome(self.spawn(name, *command))[0] == 0

    def nics(self):
        return json.loads(self.kubectl("get", "nics", "-A", "-o", "json"))["items"]

    def warnings(self, namespace=None):
        events = self.plane.get("events", namespace=namespace or self.namespace)["items"]
        return [
            f"{event['involvedObject']['name']} {event['reason']}: {event['message']}"
            for event in events
            if event["type"] == "Warning"
        ]

    def await_warning(self, *words, namespace=None):
        def is_there():
            return any(all(w in line for w in words) for line in self.warnings(namespace))

        wait_until(is_there, f"an event with {words}")

    def agent_pods(self, node):
        pods = self.plane.get("pods", namespace="kube-system")["items"]
        return [item for item in pods if item["spec"].get("nodeName") == node]

    def freeflow(self, *arguments, node="n1", container="agent"):
        name = self.agent_pods(node)[0]["metadata"]["name"]
        command = ["exec", SYSTEM, name, "-c", container, "--", "freeflow", *arguments]
        return self.plane.spawn_kubectl(*command)

    def status(self, node="n1"):
        return json.loads(finish(self.freeflow("status", "--json", node=node)))

    def container(self, name):
        """Its row in `freeflow status`, or nothing."""
        namespace, name = self._split(name)
        for row in self.status()["containers"]:
            if row["name"] == (name if row["tenant"] == namespace else f"{namespace}_{name}"):
                return row
        return {}

    def explain(self, *arguments, node="n1"):
        return json.loads(finish(self.freeflow("explain", "--json", *arguments, node=node)))

    def signal(self, node, container, name):
        """Sends it to the processes of that container of the node's FreeFlow pod."""
        [status] = [
            status
            for status in self.agent_pods(node)[0]["status"]["containerStatuses"]
            if status["name"] == container
        ]
        task = status["containerID"].split("/")[-1]
        rows = self.nodes[node].run("ctr", "-n", "k8s.io", "task", "ps", task).splitlines()[1:]
        # One of them may be a probe that has ended.
        self.nodes[node].machine.succeeds("kill", "-s", name, *(row.split()[0] for row in rows))

    def describe(self):
        """For a test that has failed."""
        ours = "app.kubernetes.io/name=freeflow"
        commands = [
            ["get", "pods,nics,routers", "-A", "-o", "wide"],
            ["get", "events", "-A", "--field-selector=type=Warning"],
            ["logs", SYSTEM, "-l", ours, "--all-containers", "--prefix", "--tail=25"],
        ]
        return "\n".join(outcome(self.plane.spawn_kubectl(*command))[1] for command in commands)
