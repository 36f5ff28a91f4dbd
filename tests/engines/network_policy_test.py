"""The translation of NetworkPolicies, against a plain reading of them for each pair of pods."""

import ipaddress
import random

import pytest

from tools.kubernetes.translation import bits_per_second, translate

NAMESPACE = {"metadata": {"name": "n", "labels": {"team": "x"}}}
PORTS = [None, 80, 81, 90, 7471]


def pod(number, labels, ports=(), namespace="n"):
    return {
        "metadata": {"name": f"p{number}", "namespace": namespace, "labels": labels},
        "spec": {"containers": [{"ports": list(ports)}]},
        "status": {"podIPs": [{"ip": str(ipaddress.ip_address("10.0.0.1") + 2 * number)}]},
    }


def policy(number, spec, namespace="n"):
    return {"metadata": {"name": f"q{number}", "namespace": namespace}, "spec": spec}


def address(of):
    return ipaddress.ip_address(of["status"]["podIPs"][0]["ip"])


def rules_allow(rules, source, destination, port):
    def holds(end, wanted):
        return end is None or any(wanted in ipaddress.ip_network(subnet) for subnet in end)

    for rule in rules:
        if "port" in rule:
            first, last = map(int, rule["port"].split("-"))
            if port is None or not first <= port <= last:
                continue
        if holds(rule.get("from"), source) and holds(rule.get("to"), destination):
            return rule["action"] == "allow"
    return not rules


# Each is written twice: as Kubernetes has it, and as what it means.
SELECTORS = [
    ({}, lambda labels: True),
    ({"matchLabels": {"app": "a"}}, lambda labels: labels.get("app") == "a"),
    *(
        ({"matchExpressions": [{"key": "app", "operator": operator, **values}]}, meaning)
        for operator, values, meaning in [
            ("In", {"values": ["a", "b"]}, lambda labels: labels.get("app") in ("a", "b")),
            ("NotIn", {"values": ["b"]}, lambda labels: labels.get("app") != "b"),
            ("Exists", {}, lambda labels: "app" in labels),
            ("DoesNotExist", {}, lambda labels: "app" not in labels),
        ]
    ),
]
PEERS = [
    *(({"podSelector": s}, lambda p, m=m: m(p["metadata"]["labels"])) for s, m in SELECTORS),
    ({"namespaceSelector": {"matchLabels": {"team": "x"}}}, lambda p: True),
    ({"namespaceSelector": {"matchLabels": {"team": "y"}}, "podSelector": {}}, lambda p: False),
    (
        {"ipBlock": {"cidr": "10.0.0.0/29", "except": ["10.0.0.2/31"]}},
        lambda p: int(address(p)) & 255 in (1, 5, 7),
    ),
]
PORT_ENTRIES = [
    ({"protocol": "TCP"}, lambda port, to: port is not None),
    ({"port": 80}, lambda port, to: port == 80),
    ({"port": 81, "endPort": 90}, lambda port, to: port in (81, 90)),
    ({"port": 7471, "protocol": "SCTP"}, lambda port, to: False),
    (
        {"port": "rdma"},
        lambda port, to: port == 7471 and bool(to["spec"]["containers"][0]["ports"]),
    ),
]


@pytest.mark.parametrize("seed", range(4))
def test_random_policies_allow_just_what_kubernetes_would(seed):
    chance = random.Random(seed)
    verdicts = set()
    for _ in range(40):
        named = [{"name": "rdma", "containerPort": 7471}]
        labels = [{}, {"app": "a"}, {"app": "b"}, {"app": "c"}]
        pods = [pod(n, chance.choice(labels), named * chance.randint(0, 1)) for n in range(6)]
        specs, meanings = [], {"Ingress": [], "Egress": []}
        for _ in range(chance.randint(1, 3)):
            selector, selects = chance.choice(SELECTORS)
            spec = {"podSelector": selector}
            spec["policyTypes"] = chance.sample(list(meanings), chance.randint(1, 2))
            for direction, key in [("Ingress", "from"), ("Egress", "to")]:
                items = [
                    [chance.sample(table, chance.randint(0, 2)) for table in (PEERS, PORT_ENTRIES)]
                    for _ in range(chance.randint(0, 2))
                ]
                spec[direction.lower()] = [
                    {key: [p for p, _ in peers], "ports": [p for p, _ in ports]}
                    for peers, ports in items
                ]
                if direction in spec["policyTypes"]:
                    meanings[direction].append((selects, items))
            specs.append(spec)

        def admits(policies, subject, peer, port, to):
            own = [items for selects, items in policies if selects(subject["metadata"]["labels"])]
            return not own or any(
                (not peers or any(m(peer) for _, m in peers))
                and (not ports or any(m(port, to) for _, m in ports))
                for items in own
                for peers, ports in items
            )

        result = translate({}, [NAMESPACE], pods, [policy(n, s) for n, s in enumerate(specs)])
        rules = result.policy["tenants"][0]["rules"]
        for a, b, port in ((a, b, port) for a in pods for b in pods for port in PORTS):
            expected = admits(meanings["Egress"], a, b, port, b)
            expected = expected and admits(meanings["Ingress"], b, a, port, b)
            assert rules_allow(rules, address(a), address(b), port) == expected, (specs, a, b, port)
            verdicts.add(expected)
        assert not rules_allow(rules, address(pods[0]) + 1, address(pods[0]), None)
    assert verdicts == {False, True}


SAME_JOB = {
    "podSelector": {},
    "policyTypes": ["Ingress"],
    "ingress": [{"from": [{"podSelector": {}}]}],
}


def test_a_thousand_pods_that_may_all_talk_take_one_rule():
    result = translate({}, [NAMESPACE], [pod(n, {}) for n in range(1000)], [policy(0, SAME_JOB)])
    allow, deny = result.policy["tenants"][0]["rules"]
    assert (len(allow["from"]), len(allow["to"]), deny) == (1000, 1000, {"action": "deny"})


def test_a_namespace_that_does_not_fit_is_denied_and_no_other_notices():
    ports = [{"port": 2 * n + 1} for n in range(2000)]
    greedy = policy(0, {**SAME_JOB, "ingress": [{"ports": ports}]}, "greedy")
    namespaces = [NAMESPACE, {"metadata": {"name": "greedy"}}]
    pods = [pod(0, {}), pod(1, {}, namespace="greedy")]
    result = translate({}, namespaces, pods, [greedy, policy(0, SAME_JOB)])
    actions = [[rule["action"] for rule in tenant["rules"]] for tenant in result.policy["tenants"]]
    assert actions == [["deny"], ["allow", "deny"]]
    assert [warning.split(":")[0] for warning in result.warnings] == ["namespace greedy"]


def test_quantities_are_read_as_kubernetes_reads_them():
    good = {"10G": 10**10, "1.5Mi": 1572864, "1e9": 10**9, "2000": 2000, "+1k": 1000}
    assert {text: bits_per_second(text) for text in good} == good
    bad = ["", ".", "G", "10g", "10Gbit", "999", "2P", "-1G", "1e99", "1 G", "\u0661G"]
    assert list(map(bits_per_second, bad)) == [None] * len(bad)
