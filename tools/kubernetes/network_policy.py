"""Turns one namespace's NetworkPolicies into a tenant's rules.

Traffic passes if the source's egress and the destination's ingress both allow it. Pods that every
selector treats alike form a group, so the rules grow with the groups and not with pairs of pods.
"""

from __future__ import annotations

import ipaddress
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

Object = dict[str, Any]
Network = ipaddress.IPv4Network | ipaddress.IPv6Network
Ports = tuple[tuple[int, int], ...]

# Port 0 stands for traffic that RDMA-CM had no part in.
ALL_TRAFFIC: Ports = ((0, 65535),)
DIRECTIONS = {"Ingress": ("ingress", "from"), "Egress": ("egress", "to")}
# Pairs of groups, times the rules of the namespace's NetworkPolicies.
MAX_COMPARISONS = 2_000_000


@dataclass(frozen=True)
class Pod:
    labels: Mapping[str, str]
    addresses: Sequence[Network]
    ports: Mapping[str, int]


@dataclass(frozen=True)
class Clause:
    """One item of a policy's `ingress` or `egress`."""

    direction: str
    selector: Object
    peers: Sequence[Object]
    ports: Sequence[Object]


@dataclass(frozen=True)
class Group:
    isolated: frozenset[str]  # the directions in which some policy selects it
    subject_of: frozenset[int]  # clauses, by their index
    peer_of: frozenset[int]
    named_ports: tuple[tuple[str, int], ...]


def selects(selector: Object, labels: Mapping[str, str]) -> bool:
    def holds(expression: Object) -> bool:
        operator: str = expression["operator"]
        value = labels.get(expression["key"])
        if operator in ("Exists", "DoesNotExist"):
            return (value is not None) == (operator == "Exists")
        return (value in expression.get("values", [])) == (operator == "In")

    wanted = selector.get("matchLabels", {}).items()
    return wanted <= labels.items() and all(map(holds, selector.get("matchExpressions", [])))


def is_peer(peer: Object, pod: Pod, address: Network, namespace: Mapping[str, str]) -> bool:
    def lies_in(cidr: str) -> bool:
        try:
            return address.network_address in ipaddress.ip_network(cidr, strict=False)
        except ValueError:  # old servers take forms such as leading zeros
            return False

    if block := peer.get("ipBlock"):
        return lies_in(block["cidr"]) and not any(map(lies_in, block.get("except", [])))
    in_reach = selects(peer.get("namespaceSelector", {}), namespace)
    return in_reach and selects(peer.get("podSelector", {}), pod.labels)


def merged(ranges: Iterable[tuple[int, int]]) -> Ports:
    result: list[tuple[int, int]] = []
    for first, last in sorted(ranges):
        if result and first <= result[-1][1] + 1:
            result[-1] = (result[-1][0], max(result[-1][1], last))
        else:
            result.append((first, last))
    return tuple(result)


def ports_of(clause: Clause, destination: Group) -> Iterable[tuple[int, int]]:
    """RDMA-CM's ports are judged without their protocol. SCTP has no counterpart."""
    if not clause.ports:
        yield from ALL_TRAFFIC
    for entry in clause.ports:
        port = entry.get("port")
        if isinstance(port, str):
            port = dict(destination.named_ports).get(port, 0)
        if port != 0 and entry.get("protocol") != "SCTP":
            yield (1, 65535) if port is None else (port, entry.get("endPort", port))


def allowed(clauses: Sequence[Clause], source: Group, destination: Group) -> Ports:
    def side(direction: str, subject: Group, peer: Group) -> Ports:
        if direction not in subject.isolated:
            return ALL_TRAFFIC
        fitting = (clauses[index] for index in subject.subject_of & peer.peer_of)
        chosen = (clause for clause in fitting if clause.direction == direction)
        return merged(span for clause in chosen for span in ports_of(clause, destination))

    egress, ingress = side("Egress", source, destination), side("Ingress", destination, source)
    common = ((max(a, c), min(b, d)) for a, b in egress for c, d in ingress)
    return merged(span for span in common if span[0] <= span[1])


def group_pods(
    pods: Iterable[Pod],
    specs: Sequence[Object],
    clauses: Sequence[Clause],
    namespace: Mapping[str, str],
) -> Mapping[Group, list[Network]]:
    names = {entry.get("port") for clause in clauses for entry in clause.ports}
    groups = defaultdict(list)
    for pod in pods:
        selecting = (spec for spec in specs if selects(spec.get("podSelector", {}), pod.labels))
        isolated = frozenset(direction for spec in selecting for direction in spec["policyTypes"])
        subject_of = frozenset(i for i, c in enumerate(clauses) if selects(c.selector, pod.labels))
        named = tuple(sorted(item for item in pod.ports.items() if item[0] in names))
        for address in pod.addresses:
            peer_of = frozenset(
                index
                for index, clause in enumerate(clauses)
                if not clause.peers
                or any(is_peer(p, pod, address, namespace) for p in clause.peers)
            )
            groups[Group(isolated, subject_of, peer_of, named)].append(address)
    return groups


def written(addresses: Sequence[Network]) -> list[str]:
    ipv4 = ipaddress.collapse_addresses(
        a for a in addresses if isinstance(a, ipaddress.IPv4Network)
    )
    ipv6 = ipaddress.collapse_addresses(
        a for a in addresses if isinstance(a, ipaddress.IPv6Network)
    )
    return [*map(str, ipv4), *map(str, ipv6)]


def rules_for(
    pods: Sequence[Pod], specs: Sequence[Object], namespace: Mapping[str, str], most: int
) -> list[Object]:
    """`namespace` is its labels. An address that no pod has yet is denied. Where the work would be
    too much, the result is longer than `most` and means nothing."""
    clauses = [
        Clause(direction, spec.get("podSelector", {}), item.get(peers, []), item.get("ports", []))
        for spec in specs
        for direction, (key, peers) in DIRECTIONS.items()
        if direction in spec["policyTypes"]
        for item in spec.get(key, [])
    ]
    too_long: list[Object] = [{"action": "deny"}] * (most + 1)
    terms = len(specs) + sum(1 + len(clause.peers) for clause in clauses)
    if len(pods) * terms > MAX_COMPARISONS:
        return too_long
    groups = group_pods(pods, specs, clauses, namespace)
    spans = 1 + sum(1 + len(clause.ports) for clause in clauses)
    if len(groups) ** 2 * spans > MAX_COMPARISONS or spans > most:
        return too_long

    # Destinations that admit the same sources on the same ports share a rule.
    shared: dict[tuple[tuple[int, int], tuple[str, ...]], list[Network]] = defaultdict(list)
    for destination, addresses in groups.items():
        sources: dict[tuple[int, int], list[Network]] = defaultdict(list)
        for source, theirs in groups.items():
            for span in allowed(clauses, source, destination):
                sources[span] += theirs
        for span, admitted in sources.items():
            shared[span, tuple(written(admitted))] += addresses

    rules: list[Object] = []
    for ((first, last), from_), addresses in shared.items():
        rule = {"action": "allow", "from": list(from_), "to": written(addresses)}
        if {":" in a for a in rule["from"]} & {":" in a for a in rule["to"]}:
            rules.append(rule if first == 0 else {**rule, "port": f"{first}-{last}"})
    return [*rules, {"action": "deny"}]
