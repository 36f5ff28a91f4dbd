"""No forbidden connection gets through while pods come and go, or parts of FreeFlow are away."""

import json
from contextlib import contextmanager
from operator import gt

import pytest

from tests.kubernetes.deployment import FOLDER, RPING_SERVER, TREE, network_policy, pod
from tests.system.idle import outcome
from tools.harness.host import wait_until

# Thirteen addresses on each node, so that they pass between allowed and forbidden pods.
NODES = [{"containerd": version, "pod_prefix_length": 28} for version in ["1.7", "2"]]
AT_ONCE = 10
FIRST_PORT = 20000
# Servers for RDMA-CM, and for programs that exchange QP numbers themselves. Each client has its
# own, since rping loses one of two requests that come at once.
SERVERS = f"""
for port in $(seq {FIRST_PORT} {FIRST_PORT + AT_ONCE - 1}); do
  while :; do ibv_rc_pingpong -e -g 1 -n 2 -p $port; done &
  rping -s -P -p $port &
done
{RPING_SERVER}
"""
FRIENDS = [{"from": [{"podSelector": {"matchLabels": {"role": "friend"}}}]}]


def start_server(cluster):
    # Otherwise it could be the one that starts a connection without RDMA-CM.
    both = ["Ingress", "Egress"]
    policy = network_policy("friends", {"app": "server"}, ingress=FRIENDS, policyTypes=both)
    [address] = cluster.start(policy, pod("server", "n1", SERVERS))
    cluster.await_listeners("server", AT_ONCE + 1)
    return address


def client(number, address):
    """Connects with its first instruction, and once."""
    role = "friend" if number % 3 else "stranger"
    port = FIRST_PORT + number % AT_ONCE
    programs = [f"rping -c -V -C 2 -p {port} -a", f"ibv_rc_pingpong -e -g 1 -n 2 -p {port}"]
    script = f"exec {programs[number // 2 % 2]} {address}"
    labels = {"labels": {"role": role}}
    node = f"n{number % 2 + 1}"
    return pod(f"{role}{number}", node, script, metadata=labels, restartPolicy="Never")


def test_of_150_new_pods_each_allowed_one_connects_at_once_and_no_other_does(cluster):
    address = start_server(cluster)
    roles_at = {}
    for first in range(0, 150, AT_ONCE):
        for port in range(FIRST_PORT, FIRST_PORT + AT_ONCE):
            cluster.await_port("server", port)
        clients = [client(number, address) for number in range(first, first + AT_ONCE)]
        cluster.create(*clients)
        for metadata in (item["metadata"] for item in clients):
            name, role = metadata["name"], metadata["labels"]["role"]
            status = cluster.await_phase(name, "Succeeded", "Failed")
            log = cluster.kubectl("logs", name, "-n", cluster.namespace)
            assert (status["phase"] == "Succeeded") == (role == "friend"), f"{name}: {log}"
            # It had its NIC, and was refused by its own router or by the server's.
            refusals = ["RDMA_CM_EVENT_REJECTED", "Couldn't read/write remote address"]
            assert role == "friend" or any(words in log for words in refusals), f"{name}: {log}"
            roles_at.setdefault(status.get("podIP"), set()).add(role)
        cluster.delete("pods", "-l", "role")
    assert sum(len(roles) == 2 for roles in roles_at.values()) >= 10


@contextmanager
def agents_stopped(cluster):
    for node in cluster.nodes:
        cluster.signal(node, "agent", "SIGSTOP")
    yield
    for node in cluster.nodes:
        cluster.signal(node, "agent", "SIGCONT")


@contextmanager
def agents_cut_off(cluster):
    """From the API server, while the kubelets stay in touch. Both have the node's address."""
    rule = ["INPUT", "-m", "conntrack", "--ctorigdst", "10.96.0.1", "-j", "DROP"]
    for node in cluster.nodes.values():
        node.run("iptables", "-I", *rule)
    yield
    for node in cluster.nodes.values():
        node.run("iptables", "-D", *rule)


@contextmanager
def agents_dead(cluster):
    """They crash whenever the kubelet starts them."""
    builds = "/var/lib/kubelet/device-plugins/freeflow"
    for name, node in cluster.nodes.items():
        node.run("sh", "-ec", f"mv {builds} {builds}.away; touch {builds}")
        cluster.signal(name, "agent", "SIGKILL")
    yield
    for node in cluster.nodes.values():
        node.run("sh", "-ec", f"rm {builds}; mv {builds}.away {builds}")


def outages_of_routers(cluster):
    logs = "cat /var/log/pods/kube-system_freeflow-*/router/*.log"
    return [node.run("sh", "-c", logs).count("out of date") for node in cluster.nodes.values()]


def await_outage(cluster, before):
    wait_until(lambda: all(map(gt, outages_of_routers(cluster), before)), "the routers to notice")


@pytest.mark.parametrize("away", [agents_stopped, agents_cut_off, agents_dead])
def test_with_the_agents_away_a_new_policy_lets_nothing_new_through(cluster, away):
    address = start_server(cluster)
    friend = {"labels": {"role": "friend"}}
    cluster.start(*(pod(f"on-{node}", node, metadata=friend) for node in cluster.nodes))
    older = cluster.spawn("on-n2", "timeout", 200, "rping", "-c", "-V", "-a", address)
    wait_until(lambda: cluster.container("on-n2")["requests"] > 100, "the transfer")

    def connects(name, *command):
        return outcome(cluster.spawn(name, "timeout", 3, *command, address))[0] == 0

    before = outages_of_routers(cluster)
    with away(cluster):
        await_outage(cluster, before)
        cluster.delete("networkpolicy/friends")
        cluster.create(network_policy("none", policyTypes=["Ingress", "Egress"]))
        cluster.create(*(client(number, address) for number in [4, 5]))
        for number, name in enumerate(["on-n1", "on-n2"]):
            assert not connects(name, "rping", "-c", "-C", 1, "-a")
            assert not connects(
                name, "ibv_rc_pingpong", "-g", 1, "-n", 2, "-p", FIRST_PORT + number
            )
        assert away is agents_stopped or older.poll() is None  # the watchdog soon ends those
        cluster.start(*(pod(f"plain-{node}", node, limits={}) for node in cluster.nodes))
        cluster.await_warning("freeflow-", namespace="kube-system")
    assert outcome(older)[0] != 124
    cluster.await_agents()
    for name in ["friend4", "friend5"]:
        assert cluster.await_phase(name, "Succeeded", "Failed")["phase"] == "Failed"
    cluster.delete("networkpolicy/none")
    wait_until(lambda: cluster.reaches("on-n2", address), "new connections")


def test_a_connection_that_waits_out_a_restart_of_the_api_server_is_then_made(cluster):
    address = start_server(cluster)
    cluster.start(pod("friend", "n2", metadata={"labels": {"role": "friend"}}))
    [status] = cluster.status_of("friend")["containerStatuses"]
    node = cluster.nodes["n2"]
    before = outages_of_routers(cluster)
    cluster.plane.stop_api_server()
    await_outage(cluster, before)
    task = [
        "ctr",
        "-n",
        "k8s.io",
        "task",
        "exec",
        "--exec-id=x",
        status["containerID"].split("/")[-1],
    ]
    waiting = node.spawn([*task, "rping", "-c", "-V", "-C", 2, "-a", address])

    def ids():
        own = node.run("env", f"FREEFLOW_DIR={FOLDER}", TREE / "bin/freeflow", "status", "--json")
        return {row["name"]: row["cm_ids"] for row in json.loads(own)["containers"]}

    wait_until(lambda: ids()["friend"], "the call")
    assert waiting.poll() is None
    cluster.plane.start_api_server()
    assert outcome(waiting)[0] == 0
    cluster.await_agents()
