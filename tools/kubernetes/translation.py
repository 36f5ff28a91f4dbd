"""Turns namespaces, pods and NetworkPolicies into a FreeFlow policy. It does no I/O."""

from __future__ import annotations

import copy
import hashlib
import ipaddress
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from tools.kubernetes.network_policy import Object, Pod, rules_for

BANDWIDTH_ANNOTATIONS = ["kubernetes.io/egress-bandwidth", "kubernetes.io/ingress-bandwidth"]
# The bounds of Kubernetes, in bits a second.
LEAST_RATE = 1000
MOST_RATE = 10**15
SUFFIXES = {
    "": 1,
    **{letter: 1000 ** (n + 1) for n, letter in enumerate("kMGTPE")},
    **{f"{letter}i": 1024 ** (n + 1) for n, letter in enumerate("KMGTPE")},
}
# What one namespace may take of the policy's limits.
MAX_RULES = 1024
MAX_ADDRESSES = 8192
MAX_CONTAINERS = 4096
# The policy stores 1 MiB: about 24 bytes for an address, and at most 96 for a rule or a rate.
ADDRESSES_PER_ENTRY = 4
ROOM_IN_ADDRESSES = 36_000
DENY_ALL: list[Object] = [{"action": "deny", "name": "too-large"}]


@dataclass
class Translation:
    policy: Object
    warnings: list[str] = field(default_factory=list)


def container_name(pod: str) -> str:
    """As the CNI plugin names it."""
    if len(pod) <= 63:
        return pod
    return f"{pod[:46]}-{hashlib.sha256(pod.encode()).hexdigest()[:16]}"


def bits_per_second(quantity: str) -> int | None:
    match = re.fullmatch(r"\+?([0-9]{0,20}\.?[0-9]{0,20})([eE][+-]?[0-9]{1,2}|[a-zA-Z]*)", quantity)
    if not match or match[1] in ("", "."):
        return None
    if match[2] in SUFFIXES:
        rate = Decimal(match[1]) * SUFFIXES[match[2]]
    elif match[2][-1].isdigit():
        rate = Decimal(match[1] + match[2])
    else:
        return None
    return int(rate) if LEAST_RATE <= rate <= MOST_RATE else None


def has_a_nic(pod: Object) -> bool:
    """The address of a pod that has ended may be another's by now."""
    ended = pod.get("status", {}).get("phase") in ("Succeeded", "Failed")
    return not ended and not pod["spec"].get("hostNetwork")


def read_pod(pod: Object) -> Pod:
    ports = (port for part in pod["spec"]["containers"] for port in part.get("ports", []))
    return Pod(
        labels=pod["metadata"].get("labels", {}),
        addresses=tuple(
            ipaddress.ip_network(entry["ip"]) for entry in pod.get("status", {}).get("podIPs", [])
        ),
        ports={port["name"]: port["containerPort"] for port in ports if "name" in port},
    )


def rates_of(pods: Iterable[Object], warnings: list[str]) -> dict[str, int]:
    """A container's rate counts what it sends and what it reads, so the lower one holds."""
    rates: dict[str, int] = {}
    for metadata in (pod["metadata"] for pod in pods):
        name = container_name(metadata["name"])
        for key in BANDWIDTH_ANNOTATIONS:
            if (text := metadata.get("annotations", {}).get(key)) is None:
                continue
            if rate := bits_per_second(text):
                rates[name] = min(rate, rates.get(name, rate))
            else:
                warnings.append(
                    f"pod {metadata['namespace']}/{metadata['name']}: {key} {text[:40]!r} is "
                    "ignored; write bits a second from 1k to 1P, such as 10G"
                )
    return rates


def by_namespace(objects: Iterable[Object]) -> Mapping[str, list[Object]]:
    groups = defaultdict(list)
    for item in sorted(objects, key=lambda item: str(item["metadata"]["name"])):
        groups[item["metadata"]["namespace"]].append(item)
    return groups


def addresses_in(rules: Iterable[Object]) -> int:
    return sum(len(rule.get(end, [])) for rule in rules for end in ("from", "to"))


def make_room(tenants: Sequence[Object], warnings: list[str]) -> None:
    """The largest go first, so that no namespace can keep another's policy from taking effect."""

    def size(tenant: Object) -> int:
        entries = len(tenant.get("rules", [])) + len(tenant.get("containers", []))
        return addresses_in(tenant.get("rules", [])) + ADDRESSES_PER_ENTRY * entries

    total = sum(map(size, tenants))
    for tenant in sorted(tenants, key=size, reverse=True):
        rules = tenant.get("rules", [])
        fits = len(rules) <= MAX_RULES and addresses_in(rules) <= MAX_ADDRESSES
        fits = fits and len(tenant.get("containers", [])) <= MAX_CONTAINERS
        if fits and total <= ROOM_IN_ADDRESSES:
            continue
        total -= size(tenant) - ADDRESSES_PER_ENTRY
        tenant.update(rules=DENY_ALL, containers=[])
        warnings.append(
            f"namespace {tenant['name']}: its rules and rates do not fit in the policy, so all its "
            "RDMA is denied; use fewer NetworkPolicies, ports or annotated pods"
        )


def merge(given: Object, generated: Object) -> Object:
    """The operator's entry has the last word on rates, and the first on rules."""
    tenant = {**generated, **given}
    if given.get("rules") and generated.get("rules"):
        tenant["rules"] = given["rules"] + generated["rules"]
    elif generated.get("rules"):
        tenant["rules"] = generated["rules"]
    containers = {entry["name"]: entry for entry in generated.get("containers", [])}
    for entry in given.get("containers") or []:
        containers[entry["name"]] = {**containers.get(entry["name"], {}), **entry}
    if containers:
        tenant["containers"] = list(containers.values())
    return tenant


def translate(
    base: Object, namespaces: Iterable[Object], pods: Iterable[Object], policies: Iterable[Object]
) -> Translation:
    """`base` is a policy as `freeflow apply` takes it. The rest are as the API server has them."""
    warnings: list[str] = []
    pods_in = by_namespace(filter(has_a_nic, pods))
    policies_in = by_namespace(policies)
    generated: dict[str, Object] = {}
    for metadata in (namespace["metadata"] for namespace in namespaces):
        name = metadata["name"]
        tenant: dict[str, Any] = {"name": name}
        own = pods_in.get(name, [])
        if specs := [policy["spec"] for policy in policies_in.get(name, [])]:
            labels = metadata.get("labels", {})
            tenant["rules"] = rules_for(list(map(read_pod, own)), specs, labels, MAX_RULES)
        if rates := rates_of(own, warnings):
            tenant["containers"] = [{"name": n, "rate": f"{r}bit/s"} for n, r in rates.items()]
        generated[name] = tenant
    make_room(list(generated.values()), warnings)

    policy: dict[str, Any] = {"unknown_tenants": "allow", **copy.deepcopy(base)}
    for given in policy.get("tenants") or []:
        generated[given["name"]] = merge(given, generated.get(given["name"], {}))
    policy["tenants"] = [generated[name] for name in sorted(generated)]
    return Translation(policy, warnings)
