"""A Kubernetes node on a host of the sandbox: containerd, the kubelet and kube-proxy."""

from __future__ import annotations

import json
import subprocess
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime
from typing import Any

from tools.harness.host import RunError, wait_until
from tools.harness.kubernetes import cni as networks
from tools.harness.kubernetes import programs
from tools.harness.kubernetes.control_plane import ControlPlane
from tools.harness.kubernetes.daemon import Daemon, flags
from tools.harness.kubernetes.images import PAUSE_TAG, pause
from tools.harness.kubernetes.layer import Image
from tools.harness.kubernetes.machine import GATEWAY

CONTAINERD_SOCKET = "/run/containerd/containerd.sock"
# containerd 2 converts this version of the file. runc's table is last, so a test can append to it.
CONTAINERD_CONFIGURATION = f"""version = 2
[plugins."io.containerd.nri.v1.nri"]
disable = false
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "docker.io/{PAUSE_TAG}"
enable_cdi = true
disable_apparmor = true
disable_hugetlb_controller = true
# Lowering a score needs CAP_SYS_RESOURCE, and would favour pods over the machine's own programs.
restrict_oom_score_adj = true
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "/opt/cni/bin"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
"""
KUBELET_CONFIGURATION = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    # Nothing outside the sandbox can reach its port.
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "clusterDNS": [GATEWAY],
    "clusterDomain": "cluster.local",
    "cgroupDriver": "cgroupfs",
    "failSwapOn": False,
    "oomScoreAdj": 0,
    "volumePluginDir": "/var/lib/kubelet/volume-plugins",
    # The disk is the machine's and may be nearly full, and no registry could replace an image.
    "evictionHard": {"memory.available": "1Mi"},
    "imageGCHighThresholdPercent": 100,
}
KUBE_PROXY_FLAGS: dict[str, object] = {
    "cluster-cidr": networks.PODS,
    "oom-score-adj": 0,
    # With any other values, kube-proxy changes the conntrack table of the whole machine.
    "conntrack-max-per-core": 0,
    "conntrack-tcp-timeout-established": 0,
    "conntrack-tcp-timeout-close-wait": 0,
}


class Node:
    """Node `number` is named n`number`, and its pods are in 10.244.`number`.0/`pod_prefix_length`.

    A prefix length of 29 leaves five addresses for pods, and 30 leaves one. The constructor returns
    when the node is Ready; `start_nodes` starts several at once.
    """

    def __init__(
        self,
        control_plane: ControlPlane,
        number: int,
        containerd: str = "1.7",
        images: Sequence[Image] = (),
        cni: networks.Shape = "bridge",
        pod_prefix_length: int = 24,
    ) -> None:
        self.control_plane = control_plane
        self.machine = control_plane.sandbox.add_host(number)
        self.name, self.address = self.machine.name, self.machine.address
        self._configure(containerd)
        networks.install(self.machine, cni, pod_prefix_length)
        self._runtime = Daemon(self.machine, "containerd")
        self._kubelet = Daemon(
            self.machine,
            "kubelet",
            *flags({"kubeconfig": control_plane.kubeconfig, "node-ip": self.address}),
            "--config=/etc/kubernetes/kubelet.json",
        )
        self._start([pause(self.machine.disk), *images])

    def spawn(self, command: Sequence[object]) -> subprocess.Popen[str]:
        return self.machine.spawn(command)

    def run(self, *command: object, text: str | None = None) -> str:
        return self.machine.run(*command, text=text)

    def log(self, program: str) -> str:
        """Of "containerd", "kubelet" or "kube-proxy", across restarts."""
        return self.machine.log(program)

    def load(self, image: Image) -> None:
        self.run("ctr", "--namespace=k8s.io", "images", "import", image.archive)

    def power_off(self) -> None:
        self.machine.power_off()

    def boot(self) -> None:
        self.machine.boot()
        self._start([])

    def restart_runtime(self) -> None:
        """Containers keep running."""
        self._runtime.stop()
        self._start_runtime()

    def restart_kubelet(self) -> None:
        self._kubelet.stop()
        self._start_kubelet()

    def _configure(self, containerd: str) -> None:
        machine = self.machine
        machine.environment["PATH"] = programs.search_path(programs.CONTAINERD[containerd] / "bin")
        machine.environment["KUBECONFIG"] = str(self.control_plane.kubeconfig)
        machine.write("/etc/containerd/config.toml", CONTAINERD_CONFIGURATION)
        machine.write("/etc/kubernetes/kubelet.json", json.dumps(KUBELET_CONFIGURATION))

    def _start(self, images: Sequence[Image]) -> None:
        self.run("ip", "-batch", "-", text=networks.routes(self.machine.number))
        # CoreDNS answers pods from there.
        self.control_plane.sandbox.run("ip", "-batch", "-", text=networks.routes())
        self._start_runtime()
        for image in images:
            self.load(image)
        self._start_kubelet()
        kubeconfig = f"--kubeconfig={self.control_plane.kubeconfig}"
        proxy = Daemon(self.machine, "kube-proxy", kubeconfig, *flags(KUBE_PROXY_FLAGS))
        proxy.start()
        proxy.wait_until(lambda: "default/kubernetes:https" in self.run("iptables-save", "-tnat"))

    def _start_runtime(self) -> None:
        self._runtime.start()
        # ctr would wait a whole second before it tried again to connect.
        self._runtime.wait_until(lambda: self.machine.succeeds("test", "-S", CONTAINERD_SOCKET))
        self._runtime.wait_until(lambda: self.machine.succeeds("ctr", "version"))

    def _start_kubelet(self) -> None:
        # The Node object may still say what the last kubelet said, with a time in whole seconds.
        earlier = self._ready_heartbeat()
        wait_until(lambda: time.time() >= (earlier or 0) + 1, "the next second")
        self._kubelet.start()
        self._kubelet.wait_until(lambda: self._ready_heartbeat() not in [None, earlier])

    def _ready_heartbeat(self) -> float | None:
        """When the kubelet last reported the node Ready."""
        with suppress(RunError):
            for condition in self.control_plane.get("node", self.name)["status"]["conditions"]:
                if (condition["type"], condition["status"]) == ("Ready", "True"):
                    return datetime.fromisoformat(condition["lastHeartbeatTime"]).timestamp()
        return None


def start_nodes(control_plane: ControlPlane, *each: dict[str, Any], **shared: Any) -> list[Node]:
    """Starts n1, n2 and so on at the same time. `each` has one node's own arguments."""
    with ThreadPoolExecutor(len(each)) as pool:
        started = [
            pool.submit(Node, control_plane, number, **{**shared, **own})
            for number, own in enumerate(each, 1)
        ]
    return [node.result() for node in started]
