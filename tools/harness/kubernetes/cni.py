"""Pod networks in the shapes that real CNI set-ups have, made of the reference plugins."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, Literal

from tools.harness.kubernetes.machine import NUMBERS, Machine, address_of

Shape = Literal["bridge", "multus", "cilium"]
PODS = "10.244.0.0/16"
PLUGINS = ["bridge", "host-local", "loopback", "macvlan", "portmap", "ptp"]
PORTMAP = {"type": "portmap", "capabilities": {"portMappings": True}}


def install(machine: Machine, shape: Shape, prefix_length: int) -> None:
    machine.run("install", "-Dt", "/opt/cni/bin", *(f"/usr/lib/cni/{name}" for name in PLUGINS))
    subnet = f"10.244.{machine.number}.0/{prefix_length}"
    ipam = {"type": "host-local", "subnet": subnet, "routes": [{"dst": "0.0.0.0/0"}]}
    files = {
        "bridge": {"10-pods.conflist": _bridge(ipam)},
        "cilium": {"05-cilium.conflist": _point_to_point(ipam)},
        "multus": {
            "00-multus.conf": _multus(_bridge(ipam), machine.number),
            "10-pods.conflist": _bridge(ipam),
        },
    }[shape]
    if shape == "multus":
        machine.run(
            "install", Path(__file__).absolute().with_name("multus.py"), "/opt/cni/bin/multus"
        )
    for name, network in files.items():
        machine.write(f"/etc/cni/net.d/{name}", json.dumps(network, indent=2))


def routes(own_number: int | None = None) -> str:
    """To the other nodes' pods, for `ip -batch`."""
    others = (number for number in NUMBERS if number != own_number)
    return "".join(f"route replace 10.244.{n}.0/24 via {address_of(n)}\n" for n in others)


def _bridge(ipam: object) -> dict[str, Any]:
    bridge = {"type": "bridge", "bridge": "cni0", "isGateway": True, "hairpinMode": True}
    return {"cniVersion": "1.0.0", "name": "pods", "plugins": [{**bridge, "ipam": ipam}, PORTMAP]}


def _point_to_point(ipam: object) -> dict[str, Any]:
    """No bridge: the node has a /32 route to each pod, and a pod's only neighbour is the node."""
    return {"cniVersion": "0.3.1", "name": "cilium", "plugins": [{"type": "ptp", "ipam": ipam}]}


def _multus(default: object, number: int) -> dict[str, Any]:
    """Each pod's net1 is in 10.201.0.0/16, which is one link across all nodes."""
    addresses = {"rangeStart": f"10.201.{number}.2", "rangeEnd": f"10.201.{number}.254"}
    ipam = {"type": "host-local", "subnet": "10.201.0.0/16", **addresses}
    macvlan = {"type": "macvlan", "master": "eth0", "ipam": ipam}
    second = {"cniVersion": "1.0.0", "name": "second", "plugins": [macvlan]}
    return {
        "cniVersion": "1.0.0",
        "name": "multus-cni-network",
        "type": "multus",
        "delegates": [default, second],
    }
