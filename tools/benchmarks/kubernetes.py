"""What one change costs in a large Kubernetes cluster. No kubelet runs.

Two nodes have a real agent and router, and one pod each. The other pods are only objects. All are
in one namespace, where each pod's profile depends on every NetworkPolicy.
"""

import base64
import json
import secrets
import shutil
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from ipaddress import IPv4Address
from pathlib import Path
from typing import Any

from tools.benchmarks.figure import BUILT, TREE, Figure, medians
from tools.harness.host import RunError, finish, wait_until
from tools.harness.kubernetes import programs
from tools.harness.kubernetes.control_plane import ControlPlane
from tools.harness.kubernetes.node import CONTAINERD_CONFIGURATION
from tools.harness.kubernetes.sandbox import Sandbox

FEW_PODS, PODS = 50, 5000
PODS_PER_POLICY = 10
PODS_PER_NODE = 100
PROGRAM = BUILT / "kubernetes/kubernetes"
FOLDER = "/run/nri/freeflow"
OURS = "rdma.freeflow/v1"
Object = dict[str, Any]


def make(version: str, kind: str, name: str, spec: Object, **metadata: object) -> Object:
    return {
        "apiVersion": version,
        "kind": kind,
        "metadata": {"name": name, **metadata},
        "spec": spec,
    }


def make_pod(name: str, node: str, app: str) -> Object:
    spec = {"nodeName": node, "containers": [{"name": "main", "image": "none"}]}
    return make("v1", "Pod", name, spec, labels={"app": app})


def make_policy(app: str) -> Object:
    own = {"podSelector": {"matchLabels": {"app": app}}}
    return make("networking.k8s.io/v1", "NetworkPolicy", app, {**own, "ingress": [{"from": [own]}]})


def bystanders(numbers: range) -> Iterator[Object]:
    """With what their nodes' agents would write."""
    for number in numbers:
        name, app = f"pod{number}", f"app{number // PODS_PER_POLICY}"
        node = number // PODS_PER_NODE
        if number % PODS_PER_NODE == 0:
            yield make(OURS, "Router", f"far{node}", {"address": f"10.200.0.{100 + node}:7460"})
        if number % PODS_PER_POLICY == 0:
            yield make_policy(app)
        yield make_pod(name, f"far{node}", app)
        addresses = [str(IPv4Address("10.245.0.1") + number)]
        spec = {"pod": name, "node": f"far{node}", "tenant": "default", "addresses": addresses}
        yield make(OURS, "Nic", name, {**spec, "labels": {"app": app}})


def create(plane: ControlPlane, objects: list[Object]) -> None:
    """One kubectl makes only 50 a second."""

    def create_some(first: int) -> None:
        items = {"apiVersion": "v1", "kind": "List", "items": objects[first : first + 250]}
        plane.kubectl("create", "--validate=false", "--filename=-", text=json.dumps(items))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(create_some, range(0, len(objects), 250)))


class NodeWithPod:
    """The agent finds the pod's record, as after a restart."""

    def __init__(self, plane: ControlPlane, number: int, pod: str, token: str) -> None:
        self.machine = machine = plane.sandbox.add_host(number)
        self.address = f"10.244.{number}.2"
        plane.apply(make("v1", "Node", machine.name, {}), make_pod(pod, machine.name, "app0"))
        identity = secrets.token_hex(16)
        self._folder = f"{FOLDER}/attachments/{identity}"
        record = {
            "version": 1,
            "id": identity,
            "name": pod,
            "tenant": "default",
            "rails": 1,
            "interface": "eth0",
        }
        record |= {"addresses": [self.address], "pod_namespace": "default", "pod": pod}
        record |= {"pod_uid": plane.get("pod", pod)["metadata"]["uid"]}
        machine.run("mkdir", "-p", self._folder, "/run/pod", "/run/plugins")
        machine.write(f"{self._folder}.json", json.dumps(record))
        machine.write("/etc/containerd/config.toml", CONTAINERD_CONFIGURATION)
        machine.run("sh", "-c", "umask 077; cat >/run/token", text=token)
        machine.environment["PATH"] = programs.search_path(programs.CONTAINERD["2"] / "bin")
        machine.environment["FREEFLOW_DIR"] = FOLDER
        machine.start_daemon("containerd")
        advertise = f"--advertise={machine.address}:7460"
        agent = [f"--node={machine.name}", f"--kubeconfig={plane.kubeconfig}", f"--tree={TREE}"]
        machine.start_daemon(
            str(PROGRAM), "agent", advertise, *agent, "--device-plugins=/run/plugins"
        )
        router = ["--store=kubernetes", advertise, "--token-file=/run/token"]
        machine.start_daemon(str(PROGRAM), "router", f"--ffr={TREE}/bin/ffr", "--", *router)

    def in_pod(self, *command: object) -> subprocess.Popen[str]:
        variables = [f"FREEFLOW_CONTAINER={self._folder}", f"LD_PRELOAD={TREE}/lib/libffl.so"]
        return self.machine.spawn(["env", *variables, *command])

    def knows(self, pods: int) -> bool:
        try:
            status = json.loads(self.machine.run(TREE / "bin/freeflow", "status", "--json"))
        except (RunError, ValueError):
            return False
        return pods - 1 in [host.get("remote_addresses") for host in status["hosts"]]


class Experiment:
    def __init__(self, sandbox: Sandbox) -> None:
        self._plane = plane = ControlPlane(sandbox, controllers=False)
        chart = shutil.copytree(Path("tools/kubernetes/chart"), sandbox.scratch / "chart")
        plane.helm("install", "freeflow", chart, "--namespace=kube-system")
        token = secrets.token_hex(32)
        self._server = NodeWithPod(plane, 1, "server", token)
        self._client = NodeWithPod(plane, 2, "client", token)
        self._pods = 0

    def grow_to(self, pods: int) -> None:
        create(self._plane, list(bystanders(range(self._pods, pods))))
        self._pods = pods
        nodes = [self._server, self._client]
        wait_until(lambda: all(node.knows(pods + 2) for node in nodes), "the routers")

    def _connects(self) -> bool:
        with self._client.in_pod("rping", "-c", "-C", 1, "-a", self._server.address) as client:
            client.communicate()
            return client.returncode == 0

    def _etcd(self, *arguments: object) -> Any:
        command = ["etcdctl", f"--endpoints={self._plane.etcd_url}", "--write-out=json", *arguments]
        return json.loads(self._plane.sandbox.run(*command))

    def _bytes_since(self, revision: int) -> int:
        """Of the objects that FreeFlow writes, each as often as it has changed."""
        ours = ["get", "--prefix", "/registry/rdma.freeflow/"]
        before = {
            one["key"]: one["version"] for one in self._etcd(*ours, f"--rev={revision}")["kvs"]
        }
        return sum(
            len(base64.b64decode(one["value"])) * (one["version"] - before.get(one["key"], 0))
            for one in self._etcd(*ours)["kvs"]
        )

    def _change_and_undo(self, change: list[str], undo: list[str]) -> list[float]:
        """Seconds from the start of kubectl: until a transfer is cut, and until both routers let a
        new connection through. Then the bytes written for each."""
        with self._server.in_pod("rping", "-s", "-P") as server:
            try:
                wait_until(self._connects, "a connection")
                revision = self._etcd("get", "none")["header"]["revision"]
                transfer = self._client.in_pod("rping", "-c", "-a", self._server.address)
                time.sleep(1)
                if transfer.poll() is not None:
                    raise RunError(f"the transfer ended too soon: {finish(transfer)}")
                began = time.monotonic()
                self._plane.kubectl(*change)
                transfer.communicate(timeout=60)
                denied = time.monotonic() - began
                time.sleep(2)
                if self._connects():
                    raise RunError("the change was not enforced")
                began = time.monotonic()
                self._plane.kubectl(*undo)
                wait_until(self._connects, "the change to be undone")
                allowed = time.monotonic() - began
            finally:
                server.kill()
        return [denied, allowed, self._bytes_since(revision) / 2]

    def relabel(self) -> list[float]:
        label = ["label", "--overwrite", "pod/client"]
        return self._change_and_undo([*label, "app=app1"], [*label, "app=app0"])

    def change_policy(self) -> list[float]:
        def patch(rules: object) -> list[str]:
            text = json.dumps({"spec": {"ingress": rules}})
            return ["patch", "networkpolicy/app0", "--type=merge", f"--patch={text}"]

        return self._change_and_undo(patch([]), patch(make_policy("app0")["spec"]["ingress"]))


def one_change() -> Iterator[Figure]:
    with Sandbox() as sandbox:
        experiment = Experiment(sandbox)
        experiment.grow_to(FEW_PODS)
        *_, few_bytes = medians(experiment.relabel)
        experiment.grow_to(PODS)
        denied, allowed, written = medians(experiment.relabel)
        policy_denied, *_ = medians(experiment.change_policy)
    among = f"among {PODS:,} pods"
    yield Figure(f"a label cuts a connection, {among}", denied, "s", at_most=1)
    yield Figure(f"a label allows a connection, {among}", allowed, "s", at_most=1)
    yield Figure(
        f"written for a label, {among}", written, "B", f"among {FEW_PODS}", few_bytes, at_most=1.05
    )
    yield Figure(f"a NetworkPolicy cuts a connection, {among}", policy_denied, "s")
