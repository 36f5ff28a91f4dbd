"""Rules and quotas that span hosts."""

import json

from tests.system.idle import idle, outcome
from tests.system.transfer import RECEIVER_IP, SENDER_IP, Transfer
from tools.harness.cluster import STORE_ADDRESSES
from tools.harness.host import STOCK_PORT, finish, wait_for_listener, wait_until

ALLOWING = f"""
tenants:
  - name: blue
    rules:
      - {{action: deny, from: 10.77.9.0/24, name: guests}}
      - {{action: allow, from: {SENDER_IP}, to: {RECEIVER_IP}}}
  - name: red
"""
REVOKED = ALLOWING.replace("allow", "deny")


def test_a_denied_connection_fails_at_once_and_explain_names_the_rule(hosts):
    # The open port lets IP through, over which the programs swap their QP numbers.
    one_port = f"      - {{action: allow, from: {RECEIVER_IP}, port: 7471}}\n"
    hosts[0].apply(ALLOWING.replace("  - name: red", f"{one_port}  - name: red"))
    program = ["ibv_rc_pingpong", "-g", 1]
    server = hosts[0].start(
        ["sh", "-c", 'echo; exec "$@"', "sh", *program], tenant="blue", ip=RECEIVER_IP
    )
    server.stdout.readline()
    wait_for_listener(server, STOCK_PORT)
    client = hosts[1].start([*program, RECEIVER_IP], tenant="blue", ip="10.77.9.1")
    status, output = outcome(server)
    assert (status, outcome(client)[0]) == (1, 1)
    assert "Failed to modify QP to RTR" in output
    assert "rules deny this connection" in output
    explanation = finish(hosts[1].freeflow("explain", "--tenant=blue", "10.77.9.1", RECEIVER_IP))
    assert explanation.startswith("denied")
    assert "rule 1 (guests): deny from 10.77.9.0/24 to any" in explanation


def test_revoking_a_rule_stops_its_transfer_on_both_hosts_and_no_other(hosts):
    hosts[0].apply(ALLOWING)
    blue, red = Transfer(hosts, "blue"), Transfer(hosts, "red")
    assert hosts[1].apply(REVOKED) == {
        "applied": True,
        "changes": ["tenant blue changed"],
        "warnings": [],
    }
    blue.assert_it_was_stopped()
    red.assert_it_moves()
    red.assert_it_ends_whole()


def test_a_host_that_is_cut_off_still_loses_the_connection_and_then_catches_up(cluster):
    near, far = cluster.hosts
    near.apply(ALLOWING)
    transfer = Transfer([far, near], "blue")
    far.namespace.drop(*(f"ip saddr {address}" for address in STORE_ADDRESSES))
    wait_until(lambda: not near.status()["hosts"][1]["in_touch"], "its lease to run out")
    transfer.assert_it_moves()
    assert far.address in near.apply(REVOKED)["warnings"][0]
    transfer.assert_it_was_stopped()
    idle(near, tenant="red", ip="10.77.5.1")
    # Its watch cannot go on from where it was.
    cluster.etcd.compact()

    far.namespace.drop()
    wait_until(lambda: near.status()["hosts"][1]["has_policy"], "it to catch up")
    assert "compacted" in (far.folder / "orchestrator.log").read_text()
    assert far.status()["hosts"][0]["remote_addresses"] == 1
    answer = finish(far.freeflow("explain", "--json", "--tenant=blue", SENDER_IP, RECEIVER_IP))
    assert not json.loads(answer)["allowed"]


def test_a_tenants_quota_counts_what_it_holds_on_other_hosts(hosts):
    hosts[0].apply("tenants: [{name: default, quota: {qps: 1}}]")
    holder = hosts[0].start(["ibv_rc_pingpong", "-g", 1], ip="auto", name="holder")
    wait_until(lambda: (hosts[0].container("holder") or {}).get("qps"), "its QP")

    def is_refused():
        output = outcome(hosts[1].start(["ibv_rc_pingpong", "-g", 1, "127.0.0.1"], ip="auto"))[1]
        return "tenant is at its quota of QPs" in output

    wait_until(is_refused, "the quota to hold")
    holder.kill()
    wait_until(lambda: not is_refused(), "the quota to be free")
