"""NetworkPolicies, tenants, rates and the operator's policy, as pods meet them."""

from tests.kubernetes.deployment import (
    RPING_PORT,
    RPING_SERVER,
    SYSTEM,
    network_policy,
    pod,
    service,
)
from tests.system.idle import outcome
from tools.harness import perftest
from tools.harness.host import STOCK_PORT, calibrated, finish_pair, wait_until

DENY_ALL = {"policyTypes": ["Ingress", "Egress"]}


def of_app(name):
    return {"podSelector": {"matchLabels": {"app": name}}}


def start_server(cluster, *others, **options):
    addresses = cluster.start(pod("server", "n1", RPING_SERVER, **options), *others)
    cluster.await_listeners("server")
    return addresses


def await_verdict(cluster, allowed, *arguments):
    for node in cluster.nodes:
        wait_until(
            lambda n=node: cluster.explain(*arguments, node=n)["allowed"] == allowed, "the verdict"
        )


def pingpong(cluster, program, address):
    """Of two programs that exchange QP numbers themselves."""
    command = ["timeout", 5, program, "-g", 1, "-n", 10, "-s", 64]
    server = cluster.spawn("server", *command)
    cluster.await_port("server", STOCK_PORT)
    return outcome(cluster.spawn("client", *command, address))[0] == outcome(server)[0] == 0


def test_a_connection_is_tcp_and_a_datagram_is_udp(cluster):
    address, _ = start_server(cluster, pod("client", "n2"))

    def allow(**port):
        rule = [{"ports": [port]}]
        cluster.create(network_policy("only", ingress=rule, **DENY_ALL, egress=[{}]))

    allow(protocol="UDP")
    await_verdict(cluster, False, "client", "server")
    assert not cluster.reaches("client", address)
    assert not pingpong(cluster, "ibv_rc_pingpong", address)
    assert pingpong(cluster, "ibv_ud_pingpong", address)

    allow(protocol="TCP")
    await_verdict(cluster, True, "client", "server")
    assert cluster.reaches("client", address)
    assert pingpong(cluster, "ibv_rc_pingpong", address)
    assert not pingpong(cluster, "ibv_ud_pingpong", address)

    allow(protocol="TCP", port=RPING_PORT)
    await_verdict(cluster, False, "client", "server")
    assert cluster.reaches("client", address)
    assert not pingpong(cluster, "ibv_rc_pingpong", address)


def test_a_new_label_cuts_a_connection_and_explain_names_the_policy(cluster):
    cluster.create(network_policy("store", {"app": "server"}, ingress=[{"from": [of_app("a")]}]))
    address, *_ = start_server(cluster, pod("a", "n2"), pod("b", "n2"))
    assert not cluster.reaches("b", address)
    endless = cluster.spawn("a", "timeout", 50, "rping", "-c", "-a", address)
    wait_until(lambda: cluster.container("a")["requests"] > 100, "the transfer")
    cluster.kubectl("label", "pod", "a", "-n", cluster.namespace, "--overwrite", "app=other")
    assert outcome(endless)[0] != 124 and not cluster.reaches("a", address)
    [step] = cluster.explain("a", "server", f"--port={RPING_PORT}")["directions"]
    assert f"the NetworkPolicy {cluster.namespace}/store isolates the destination" in step["reason"]


def test_no_network_policy_allows_what_the_operators_rules_do_not(cluster):
    address, friend, _ = start_server(cluster, pod("friend", "n2"), pod("other", "n2"))
    rule = f"{{action: allow, from: {friend}, to: {address}}}"
    cluster.set_policy(f"tenants: [{{name: {cluster.namespace}, rules: [{rule}]}}]")
    await_verdict(cluster, False, "other", "server")
    everything = network_policy("all", ingress=[{}], egress=[{}], **DENY_ALL)
    cluster.start(everything, network_policy("none", {"no": "pod"}), pod("late", "n2"))
    reached = [cluster.reaches(name, address) for name in ["friend", "other", "late"]]
    assert reached == [True, False, False]
    cluster.create(network_policy("all", **DENY_ALL))
    wait_until(lambda: not cluster.reaches("friend", address), "the namespace's own denial")


def test_a_tenant_spans_the_namespaces_that_have_its_label(cluster):
    first, second = (cluster.new_namespace(**{"freeflow/tenant": "blue", "n": n}) for n in "12")
    [address] = cluster.start(pod("same", "n1", RPING_SERVER), namespace=first)
    cluster.start(pod("same", "n2"), namespace=second)
    cluster.start(pod("outsider", "n2"))
    cluster.await_listeners(f"{first}/same")
    assert cluster.reaches(f"{second}/same", address)
    assert not cluster.reaches("outsider", address)

    def admit(number):
        peer = {"namespaceSelector": {"matchLabels": {"n": number}}}
        cluster.create(network_policy("peers", ingress=[{"from": [peer]}]), namespace=first)

    for number, allowed in [("1", False), ("2", True)]:
        admit(number)
        await_verdict(cluster, allowed, f"{second}_same", f"{first}_same", "--port=1")
        assert cluster.reaches(f"{second}/same", address) == allowed
    cluster.kubectl("label", "namespace", second, "freeflow/tenant-")
    cluster.await_warning("same TenantChanged", namespace=second)
    assert not cluster.reaches(f"{second}/same", address)


def test_a_tenant_that_the_policy_does_not_admit_waits_and_is_told_why(cluster):
    cluster.set_policy("tenants: [{name: other}]")
    cluster.create(pod("early", "n1", "ibv_devinfo", restartPolicy="Never"))
    cluster.await_warning("early", f"the policy has no tenant {cluster.namespace}")
    cluster.set_policy(f"tenants: [{{name: {cluster.namespace}}}]")
    assert cluster.await_phase("early", "Succeeded", "Failed")["phase"] == "Succeeded"


def test_one_namespaces_faults_are_its_events_and_keep_no_policy_from_another(cluster):
    faulty = cluster.new_namespace()
    entry = f"{{name: {faulty}, containers: [{{name: slow, min_rate: 1Gbit}}]}}"
    cluster.set_policy(f"{{unknown_tenants: allow, tenants: [{entry}]}}")
    block = {"ipBlock": {"cidr": "10.0.0.0/8", "except": ["10.0.0.004/32"]}}
    ports = [{"port": port} for port in range(1, 200)]
    slow = {"annotations": {"kubernetes.io/egress-bandwidth": "1M"}}
    address, _ = cluster.start(
        network_policy("except", ingress=[{"from": [block]}]),
        network_policy(
            "huge", ingress=[{"from": [of_app(f"a{i}") for i in range(99)], "ports": ports}]
        ),
        pod("server", "n1", RPING_SERVER),
        pod("slow", "n2", metadata=slow),
        namespace=faulty,
    )
    cluster.kubectl("annotate", "pod/server", "-n", faulty, "kubernetes.io/ingress-bandwidth=fast")
    cluster.await_warning("except BadPeer", '"10.0.0.004/32" is ambiguous', namespace=faulty)
    cluster.await_warning("huge TooLarge", namespace=faulty)
    cluster.await_warning("server BadBandwidth", '"fast"', namespace=faulty)
    cluster.await_listeners(f"{faulty}/server")
    assert not cluster.reaches(f"{faulty}/slow", address)

    address, _ = start_server(cluster, pod("client", "n2"))
    assert cluster.reaches("client", address)
    cluster.create(network_policy("none", **DENY_ALL))
    wait_until(lambda: not cluster.reaches("client", address), "the new policy")
    assert not [line for line in cluster.warnings() if "RDMA" in line]


def test_a_policy_with_an_error_leaves_the_last_in_force_and_the_operator_is_told(cluster):
    address, _ = start_server(cluster, pod("client", "n2"))
    cluster.set_policy(f"tenants: [{{name: {cluster.namespace}, rules: [{{action: deny}}]}}]")
    await_verdict(cluster, False, "client", "server")
    cluster.set_policy("tenants:\n  - {name: blue, rate: fast}")
    cluster.await_warning("freeflow BadPolicy", "policy:2", 'rate "fast"', namespace="kube-system")
    cluster.kubectl("wait", SYSTEM, "--for=condition=Ready=false", "pods", "--all", "--timeout=60s")
    cluster.signal("n1", "agent", "SIGKILL")
    wait_until(lambda: outcome(cluster.freeflow("export"))[1].count("deny") == 2, "the next agent")
    assert not cluster.reaches("client", address)
    cluster.set_policy(f"tenants: [{{name: {cluster.namespace}}}]")
    cluster.await_agents()
    assert cluster.reaches("client", address)


def test_each_bandwidth_annotation_limits_its_own_direction(cluster):
    def annotated(name, node, direction):
        annotations = {f"kubernetes.io/{direction}-bandwidth": "80M"}
        return pod(name, node, metadata={"annotations": annotations})

    pods = [pod("free", "n1"), annotated("out", "n2", "egress"), annotated("in", "n2", "ingress")]
    addresses = dict(zip(["free", "out", "in"], cluster.start(*pods), strict=True))

    def megabits(source, destination):
        def once():
            command = ["ib_write_bw", "--report_gbits", "-n", 300, "-t", 8, "-N"]
            server = cluster.spawn(destination, *command)
            cluster.await_port(destination, STOCK_PORT)
            return finish_pair(server, cluster.spawn(source, *command, addresses[destination]))

        return perftest.rows(calibrated(once)[1])[0]["BW average[Gb/sec]"] * 1000

    def time_held(name):
        row = cluster.container(name)
        return row["throttled_ns"] + row["held_ns"]["ingress_rate"]

    megabits("in", "free")
    megabits("free", "out")
    assert [time_held(name) for name in addresses] == [0, 0, 0]
    assert megabits("out", "free") < 100 and time_held("out") > 0
    assert megabits("free", "in") < 100 and time_held("free") > 0


def test_a_tenants_quota_covers_both_nodes(cluster):
    cluster.set_policy(f"tenants: [{{name: {cluster.namespace}, quota: {{qps: 1}}}}]")
    cluster.start(pod("first", "n1", "exec ibv_rc_pingpong -g 1"), pod("second", "n2"))

    def is_refused():
        return (
            "quota of QPs" in outcome(cluster.spawn("second", "timeout", 1, "ibv_rc_pingpong"))[1]
        )

    wait_until(is_refused, "the other node's report")
    cluster.delete("pod/first")
    wait_until(lambda: not is_refused(), "the QP to be free")


def test_explain_follows_a_service_and_denies_what_leads_nowhere(cluster):
    ports = [{"port": 4000, "targetPort": RPING_PORT}]
    cluster.create(service("store", {"app": "server"}, ports=ports))
    address, *_ = start_server(cluster, pod("client", "n2"), pod("plain", "n1", limits={}))
    front = cluster.plane.get("service", "store", cluster.namespace)["spec"]["clusterIP"]
    await_verdict(cluster, True, "client", front, "--port=4000")
    assert cluster.explain("client", front, "--port=4000")["directions"][0]["to"] == address
    assert cluster.reaches("client", front, 4000)
    for nowhere in [[front, "--port=4001"], [cluster.status_of("plain")["podIP"], "--port=1"]]:
        [step] = cluster.explain("client", *nowhere)["directions"]
        assert not step["allowed"] and "is no pod with a NIC" in step["reason"]
    # The policy is about the pod's port, not the Service's.
    cluster.create(network_policy("store", ingress=[{"ports": [{"port": 4000}]}]))
    await_verdict(cluster, False, "client", front, "--port=4000")
    assert not cluster.reaches("client", front, 4000)
