"""RDMA-CM and sysfs as an operator meets them. tests/middleware has the programs above them."""

import json
import os
import signal

import pytest

from tests.system.peers import PEER
from tools.harness.host import RunError, finish, finish_pair, wait_until
from tools.harness.recipes import Shell, recipe

SERVER, CLIENT = "10.77.0.1", "10.77.0.2"
POLICY = f"""
tenants:
  - name: default
    rules:
      - {{action: deny, to: {SERVER}, port: 7001, name: not-this-one}}
      - {{action: allow, from: {CLIENT}, to: {SERVER}, port: 7000-7009}}
"""


def serve(host, command, **options):
    server = host.start(command.split(), name="server", **options)
    wait_until(lambda: (host.container("server") or {}).get("cm_listeners"), "a listener")
    return server


@pytest.fixture
def up_host(host):
    finish(host.freeflow("up"))
    return host


def connections(host):
    return json.loads(finish(host.freeflow("connections", "--json")))["connections"]


@pytest.mark.parametrize("listen_at", ["0.0.0.0", "127.0.0.1"])
def test_containers_on_the_callers_network_meet_on_loopback(up_host, listen_at):
    server = serve(up_host, f"rping -s -V -C 3 -a {listen_at}")
    client = up_host.start("rping -c -V -v -C 3 -a 127.0.0.1".split())
    assert "rdma-ping-2" in finish_pair(server, client)[1]


def test_a_denied_port_is_rejected_and_explain_names_the_rule(host):
    host.apply(POLICY)
    serve(host, "rping -s -p 7001", ip=SERVER)
    with pytest.raises(RunError, match=r"the policy denies.*\n.*RDMA_CM_EVENT_REJECTED"):
        finish(host.start(f"rping -c -a {SERVER} -p 7001".split(), ip=CLIENT))
    said = finish(host.freeflow("explain", CLIENT, "server", "--port", 7001))
    assert said.startswith("denied")
    assert f"rule 1 (not-this-one): deny from any to {SERVER}/32 port 7001" in said
    assert finish(host.freeflow("explain", CLIENT, SERVER, "--port", 7009)).startswith("allowed")
    assert finish(host.freeflow("explain", SERVER, CLIENT, "--port", 7009)).startswith("denied")
    assert finish(host.freeflow("explain", CLIENT, SERVER)).startswith("denied")


def test_an_allowed_port_works_until_its_rule_goes(host):
    host.apply(POLICY)
    server = serve(host, "rping -s -p 7000", ip=SERVER)
    client = host.start(f"rping -c -V -a {SERVER} -p 7000".split(), ip=CLIENT)
    wait_until(lambda: host.container("server")["requests"] > 100, "traffic")
    assert [connection["port"] for connection in connections(host)] == [7000, 7000]
    host.apply(POLICY.replace("7000-", "7005-"))
    for program in (server, client):
        assert "the policy denies" in program.communicate(timeout=60)[0]


def test_a_peer_that_is_killed_is_disconnected(up_host):
    server = serve(up_host, "rping -s", ip=SERVER)
    client = up_host.start(f"rping -c -a {SERVER}".split(), ip=CLIENT)
    wait_until(lambda: up_host.container("server")["requests"], "traffic")
    client.kill()
    assert "DISCONNECT EVENT" in server.communicate(timeout=60)[0]


def test_a_listener_hears_that_its_router_has_gone(up_host):
    server = serve(up_host, "rping -s", ip=SERVER)
    os.kill(up_host.router_pid(), signal.SIGKILL)
    assert "device removal" in server.communicate(timeout=60)[0]


def test_programs_that_read_sysfs_themselves_find_the_virtual_device(host):
    script = """cd /
        ls /sys/class/infiniband /sys/class/infiniband/*/device/net
        test -r /dev/infiniband/rdma_cm -a -c /dev/infiniband/uverbs0
        sed -n p /sys/class/infiniband/rxe_ff0/ports/1/gids/1 /sys/class/misc/rdma_cm/abi_version
        find /sys/class/infiniband_verbs/abi_version -type f -exec cat {} +"""
    output = finish(host.start(["bash", "-ec", script], ip=SERVER))
    assert output.split() == [
        *["/sys/class/infiniband:", "rxe_ff0", "/sys/class/infiniband/rxe_ff0/device/net:", "eth0"],
        *["0000:0000:0000:0000:0000:ffff:0a4d:0001", "4", "6"],
    ]


def test_an_ordinary_user_can_start_mpi_ranks_in_containers(user_host):
    shell = Shell([user_host])
    assert "one-sided on 4 ranks: right" in shell.run(recipe("Checking it"))
    assert shell.counters("bytes") != [0]


def test_a_library_that_cannot_be_preloaded_is_refused(host):
    (host.scratch / "my lib.so").touch()
    for library, complaint in [("absent.so", "does not exist"), ("my lib.so", "without spaces")]:
        with pytest.raises(RunError, match=complaint):
            finish(host.start(["true"], preload=library))


def test_threads_that_first_use_rdma_cm_together_all_succeed(host):
    script = 'for _ in $(seq 50); do "$0" cm-threads; done; echo done'
    assert finish(host.start(["sh", "-ec", script, PEER], ip="10.77.1.1")) == "done\n"
