"""Orchestrators and members of etcd that die, and hosts that join and leave."""

import contextlib
import os
import signal
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from tests.system.idle import idle, outcome
from tests.system.store_crashes import check_that_acknowledged_policies_survive
from tests.system.transfer import Transfer
from tools.harness.cluster import STORE_ADDRESSES
from tools.harness.host import finish, wait_until


def kill_orchestrator(host):
    with contextlib.suppress(ProcessLookupError):
        if pid := host.orchestrator_pid():
            os.kill(pid, signal.SIGKILL)


def test_a_transfer_outlives_the_orchestrators_the_leader_and_all_of_etcd(cluster):
    first, second = cluster.hosts
    first.apply("tenants: [{name: default}]")
    transfer = Transfer(cluster.hosts)
    for host in cluster.hosts:
        kill_orchestrator(host)
    transfer.assert_it_moves()
    assert "no orchestrator runs" in finish(first.freeflow("status"))

    cluster.etcd.kill(cluster.etcd.leader())
    first.apply("tenants: [{name: default}, {name: blue}]")
    assert "has the address" in outcome(second.start(["true"], ip="10.77.1.1"))[1]
    transfer.assert_it_moves()

    cluster.etcd.kill()
    status, output = outcome(second.start(["true"], ip="auto"))
    assert (status, "see that most of its members run" in output) == (125, True), output
    transfer.assert_it_moves()

    cluster.start_etcd()
    assert "blue" in finish(second.freeflow("export"))
    transfer.assert_it_ends_whole()
    Transfer(cluster.hosts, "blue").assert_it_ends_whole()


def test_hosts_give_a_store_that_has_lost_its_data_their_policy_and_addresses(cluster):
    first, second = cluster.hosts
    first.apply("tenants: [{name: default, rules: [{action: allow, from: 10.77.1.0/24}]}]")
    before = finish(first.freeflow("export"))
    transfer = Transfer(cluster.hosts)
    cluster.etcd.lose_data()
    cluster.start_etcd()

    def is_restored():
        keys = cluster.etcd.listing()
        return (keys.count("/addresses/"), keys.count("/hosts/"), keys.count("/policy")) == (
            2,
            2,
            1,
        )

    wait_until(is_restored, "the hosts to write their state")
    assert finish(second.freeflow("export")) == before
    transfer.assert_it_ends_whole()


def test_acknowledged_policies_survive_kills_at_any_point(cluster):
    def kill_everything():
        cluster.etcd.kill()
        kill_orchestrator(cluster.hosts[0])
        cluster.start_etcd()

    check_that_acknowledged_policies_survive(cluster.hosts[0], kill_everything, rounds=3)
    check_that_acknowledged_policies_survive(
        cluster.hosts[0], lambda: kill_orchestrator(cluster.hosts[0]), rounds=10
    )


def test_no_address_is_given_out_twice_while_orchestrators_and_leaders_die(cluster):
    cluster.hosts[0].apply("tenants: [{name: default, subnet: 10.77.0.0/26}]")
    cluster.join(cluster.add_host())
    started = threading.Semaphore(0)

    def take_addresses(host):
        taken = []
        while True:
            script = "ip -4 -o address show eth0 | awk '{print $4}'; read -r _"
            line = host.start(["sh", "-c", script], ip="auto").stdout.readline()
            if "no free address" in line:
                return taken
            if line.endswith("/26\n"):
                taken.append(line)
                started.release()

    with ThreadPoolExecutor(6) as pool:
        takers = pool.map(take_addresses, cluster.hosts * 2)
        for turn in range(8):
            for _ in range(5):
                assert started.acquire(timeout=60)
            kill_orchestrator(cluster.hosts[turn % 3])
            if turn == 3:
                cluster.etcd.kill(cluster.etcd.leader())
        counts = Counter(address for taken in takers for address in taken)
    assert set(counts.values()) == {1}
    # What a claim that failed had taken comes back.
    wait_until(
        lambda: counts.update(a for h in cluster.hosts for a in take_addresses(h))
        or len(counts) >= 62,
        "the last addresses",
    )
    assert counts == {f"10.77.0.{number}/26\n": 1 for number in range(1, 63)}


def test_a_lost_hosts_addresses_stay_its_own_until_it_is_forgotten(cluster):
    first, second = cluster.hosts
    idle(second, ip="10.77.0.1")
    assert "is in touch" in outcome(first.freeflow("forget", second.address))[1]
    assert "1 containers still run" in finish(second.freeflow("down"))
    assert f"on the host {second.address}" in outcome(first.start(["true"], ip="10.77.0.1"))[1]
    finish(first.freeflow("forget", second.address))
    finish(first.start(["true"], ip="10.77.0.1"))
    wait_until(lambda: len(first.status()["hosts"]) == 1, "the host to go")
    wait_until(
        lambda: "/networks/" not in cluster.etcd.listing(),
        "the tenant's network to be freed",
    )


def test_a_host_joins_only_with_the_token_and_under_a_name_of_its_own(cluster):
    host = cluster.add_host()
    up = ["up", "--store", f"etcd://{STORE_ADDRESSES[0]}"]
    (host.scratch / "guess").write_text("x" * 32)
    for flags, cause in [
        ([], "needs --token-file"),
        (["--token-file=guess"], "certificates from this token"),
        ([f"--token-file={cluster.token}", "--name=192.0.2.1"], "has this --name"),
    ]:
        status, output = outcome(host.freeflow(*up, *flags))
        assert (status, cause in output) == (1, True), output
    assert len(cluster.hosts[0].status()["hosts"]) == 2

    files = {"ca": "ca.pem", "cert": "etcd.pem", "key": "etcd-key.pem"}
    given = [f"--etcd-{flag}={cluster.etcd.folder / name}" for flag, name in files.items()]
    assert "another token" in finish(host.freeflow(*up, "--token-file=guess", *given))
    finish(host.freeflow("down"))
    cluster.join(host, "--name=third")
    cluster.wait_for_links()
    assert cluster.hosts[0].status()["hosts"][2]["name"] == "third"
    finish(host.freeflow("down"))
    assert not list(host.folder.iterdir())
    wait_until(lambda: len(cluster.hosts[0].status()["hosts"]) == 2, "the host to leave")
