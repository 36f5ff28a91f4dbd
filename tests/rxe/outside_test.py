"""Containers and a plain SoftRoCE peer that runs no FreeFlow. It runs in the guest."""

import json
from pathlib import Path

import pytest

from tests.system.idle import idle
from tools.harness import perftest
from tools.harness.host import Host, RunError, calibrated, finish, finish_pair, wait_until

TREE = Path("tools/installed")
PLAIN = "10.99.0.1"
POLICY = f"""
tenants:
  - name: default
    containers:
      - name: gate
        outbound: [{{to: {PLAIN}, port: 7000-7099}}]
        publish:
          - {{port: 7174, host_port: 7200, from: {PLAIN}}}
          - {{port: 7174, host_port: 7201, from: 192.0.2.0/24}}
"""
CLOSED = "tenants: [{name: default}]"


@pytest.fixture(scope="module")
def lasting_host():
    with Host(TREE, nic="rxe:rxe0") as made:
        yield made


@pytest.fixture
def host(lasting_host):
    lasting_host.apply(POLICY)
    yield lasting_host
    lasting_host.end_processes()
    wait_until(lambda: not lasting_host.status()["containers"], "the containers to end")


def inside(host, command, name="gate"):
    return host.start(command.split(), name=name, ip="10.77.0.1")


def serve_inside(host, command):
    server = inside(host, command)
    wait_until(lambda: (host.container("gate") or {}).get("cm_listeners"), "a listener")
    return server


def plain_listeners(host):
    ids = json.loads(finish(host.spawn(["/usr/bin/rdma", "-j", "resource", "show", "cm_id"])))
    return {int(id["src-addr"].split(":")[-1]) for id in ids if id["state"] == "LISTEN"}


def serve_plainly(host, command, port):
    server = host.spawn(f"{command} -p {port}".split())
    wait_until(lambda: port in plain_listeners(host), "a listener")
    return server


def counter(host, name):
    return host.status()["hosts"][0][name]


def test_a_container_connects_to_a_plain_host(host):
    before = counter(host, "requests")
    server = serve_plainly(host, "rping -s -V -C 20", 7000)
    _, output = finish_pair(server, inside(host, f"rping -c -V -v -C 20 -a {PLAIN} -p 7000"))
    assert "rdma-ping-19: " in output
    assert counter(host, "requests") - before == 2 * 20


def test_a_plain_host_connects_to_a_published_port(host):
    before = counter(host, "requests")
    server = serve_inside(host, "rping -s -V -C 20")
    _, output = finish_pair(server, host.spawn(f"rping -c -V -v -C 20 -a {PLAIN} -p 7200".split()))
    assert "rdma-ping-19: " in output
    assert counter(host, "requests") - before == 4 * 20
    wait_until(lambda: 7200 not in plain_listeners(host), "the host's port to close")


def test_perftest_streams_to_a_plain_host(host):
    def run():
        server = serve_plainly(host, "ib_send_bw -R -n 200", 7001)
        return finish_pair(server, inside(host, f"ib_send_bw -R -n 200 -p 7001 {PLAIN}"))

    assert perftest.rows(calibrated(run)[1])[0]["#iterations"] == 200


@pytest.mark.parametrize(
    ("name", "port", "complaint"),
    [
        ("gate", 7100, "`outbound` list"),
        ("other", 7000, "needs an `outbound` entry"),
        ("gate", 7002, "RDMA_CM_EVENT_REJECTED, error 8"),
    ],
)
def test_a_call_outside_needs_the_policy_and_a_listener(host, name, port, complaint):
    if port != 7002:
        serve_plainly(host, "rping -s", port)
    with pytest.raises(RunError, match=complaint):
        finish(inside(host, f"rping -c -C 1 -a {PLAIN} -p {port}", name))


@pytest.mark.parametrize(("port", "reason"), [(7201, 28), (7174, 8)])
def test_a_plain_host_gets_in_only_where_it_is_invited(host, port, reason):
    serve_inside(host, "rping -s")
    with pytest.raises(RunError, match=f"RDMA_CM_EVENT_REJECTED, error {reason}"):
        finish(host.spawn(f"rping -c -C 1 -a {PLAIN} -p {port}".split()))


def test_listening_fails_if_the_hosts_port_is_taken(host):
    serve_plainly(host, "rping -s", 7200)
    with pytest.raises(RunError, match="change its `host_port`"):
        finish(inside(host, "rping -s"))


def test_a_new_policy_ends_the_connection_and_closes_the_port(host):
    serve_inside(host, "rping -s -P")
    client = host.spawn(f"rping -c -a {PLAIN} -p 7200".split())

    def listed():
        return json.loads(finish(host.freeflow("connections", "--json")))["connections"]

    wait_until(
        lambda: [(c["port"], c["peer_is_outside"]) for c in listed()] == [(7174, True)],
        "a connection",
    )
    before = counter(host, "requests")
    wait_until(lambda: counter(host, "requests") > before, "traffic")
    host.apply(CLOSED)
    assert "DISCONNECT EVENT" in client.communicate(timeout=60)[0]
    assert 7200 not in plain_listeners(host)


def test_explain_knows_both_lists(host):
    idle(host, name="gate", ip="10.77.0.1")
    for ends, port, allowed in [
        (["gate", PLAIN], 7000, True),
        (["gate", PLAIN], 7100, False),
        ([PLAIN, "gate"], 7174, True),
        (["10.99.0.2", "gate"], 7174, False),
    ]:
        answer = json.loads(finish(host.freeflow("explain", *ends, "--port", port, "--json")))
        assert answer["allowed"] == allowed
