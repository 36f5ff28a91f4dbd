"""Containers that move between hosts on one machine, stopped and running."""

import json
import os
import signal

from tests.system.across import check_rping, check_write_bw
from tests.system.idle import idle, outcome
from tests.system.peers import PEER, RELAYED, connect_across, findings, program_pid
from tests.system.transfer import RECEIVER_IP, Transfer
from tools.harness.host import finish, wait_until

RECEIVER = "default-count-in"
RETRY_EXCEEDED = 12


def migrate(asked, name, to):
    output = finish(asked.freeflow("migrate", name, "--to", to.address, "--json"))
    return json.loads(output[output.index("{") :])


def refusal(asked, name, to, *flags):
    status, output = outcome(asked.freeflow("migrate", name, "--to", to, *flags))
    assert status == 1, output
    return output


def hosts_of(host, name):
    return [c["host"] for c in host.status()["containers"] if c["name"] == name]


def test_a_container_that_stops_and_starts_on_another_host_is_found_there(hosts):
    (stream, sleeper), _ = connect_across([hosts[0], hosts[0]], ["stream", "sleep"])
    sleeper.terminate()
    assert findings(stream)["first"] == RETRY_EXCEEDED
    sleeper.wait()
    peers, _ = connect_across(hosts, ["stream", "sleep"])
    assert hosts_of(hosts[0], "sleep-10.77.1") == [hosts[1].address]
    wait_until(lambda: hosts[1].container("sleep-10.77.1")["receive_bytes"], "traffic")
    assert [peer.poll() for peer in peers] == [None, None]


def test_each_message_and_atomic_counts_once_over_100_moves(hosts):
    transfer = Transfer(hosts)
    places = {"default-count-out": 0, RECEIVER: 1}
    for number in range(100):
        name = list(places)[number % 3 % 2]
        places[name] ^= 1
        result = migrate(hosts[number % 2], name, hosts[places[name]])
        assert (result["to"], result["criu_ns"]) == (hosts[places[name]].address, None)
        transfer.assert_it_moves(10)
    transfer.assert_it_ends_whole()
    for host in hosts:
        wait_until(lambda host=host: not list(host.folder.glob("containers/*")), "folders to go")


def test_rdma_cm_connections_come_and_go_whole_while_their_listener_moves(hosts):
    listener = hosts[0].start([PEER, "cm-accept"], ip="10.77.1.1", name="listener")
    assert listener.stdout.buffer.raw.read(6) == b"ready\n"
    callers = [
        host.start([PEER, "cm-connect"], ip=f"10.77.1.{2 + n}") for n, host in enumerate(hosts)
    ]
    for number in range(1, 41):
        migrate(hosts[0], "listener", hosts[number % 2])
    made = sum(findings(caller)["connections"] for caller in callers)
    assert made > 40
    assert findings(listener) == {"requests": made, "established": made, "disconnected": made}


def test_a_transfer_in_relayed_memory_crosses_the_wire_and_moves(hosts):
    transfer = Transfer(hosts, wrapper=RELAYED)
    for number in range(6):
        migrate(hosts[0], RECEIVER, hosts[number % 2])
        transfer.assert_it_moves(10)
    transfer.assert_it_ends_whole()


def test_both_ends_move_at_once_and_each_router_restarts(hosts):
    transfer = Transfer(hosts)
    for turn in range(5):
        moves = [
            hosts[0].freeflow("migrate", name, "--to", hosts[(place + turn + 1) % 2].address)
            for place, name in enumerate(["default-count-out", RECEIVER])
        ]
        assert all("Blackout: " in finish(move) for move in moves)
        transfer.assert_it_moves(10)
        finish(hosts[turn % 2].freeflow("restart"))
        transfer.assert_it_moves(10)
    transfer.assert_it_ends_whole()


def test_stock_write_bw_runs_across_moves(hosts):
    """It ends over its TCP connection, so that has moved too."""
    check_write_bw(hosts, lambda n: migrate(hosts[0], ["server", "client"][n], hosts[1 - n]))


def test_stock_rping_runs_across_moves(hosts):
    check_rping(hosts, lambda n: migrate(hosts[0], ["server", "client"][n], hosts[1 - n]))


def test_a_container_that_has_moved_opens_devices_though_its_first_host_is_down(cluster):
    first, second = cluster.hosts
    shell = first.start(["sh", "-c", "echo up; read -r _; ibv_devinfo"], name="late", ip="auto")
    assert shell.stdout.readline() == "up\n"
    migrate(first, "late", second)
    assert "warning" not in finish(first.freeflow("down"))
    assert "PORT_ACTIVE" in finish(shell, text="\n")


def test_a_target_without_the_quota_refuses_before_anything_stops(hosts):
    transfer = Transfer(hosts)
    hosts[0].apply("{tenants: [{name: default, quota: {qps: 1}}]}")
    output = refusal(hosts[0], RECEIVER, hosts[0].address)
    assert "stays where it is: its tenant would need" in output
    assert "at rest" not in output
    wait_until(lambda: hosts_of(hosts[0], RECEIVER) == [hosts[1].address], "one host to have it")
    transfer.assert_it_moves()
    transfer.assert_it_ends_whole()


def test_what_cannot_move_is_told_why(hosts):
    idle(hosts[0], name="shared")
    for tenant in ["red", "blue"]:
        idle(hosts[0], name="twin", ip=RECEIVER_IP, tenant=tenant)
    first, second = (host.address for host in hosts)
    assert "start it with --ip" in refusal(hosts[0], "shared", second)
    assert 'no container is named "$(x)"' in refusal(hosts[0], "$(x)", second)
    assert "pick one with --tenant" in refusal(hosts[0], "twin", second)
    assert "on that host already" in refusal(hosts[0], "twin", first, "--tenant=red")
    assert 'no host is named "moon"' in refusal(hosts[0], "twin", "moon", "--tenant=red")
    assert "--accept-processes" in refusal(hosts[0], "twin", second, "--tenant=red", "--criu")
    assert hosts_of(hosts[0], "twin") == [first, first]


def test_a_target_that_dies_during_the_move_leaves_the_container_running(cluster):
    source, target = cluster.hosts
    transfer = Transfer([source, source])
    router = target.router_pid()
    os.kill(program_pid(transfer.receiver), signal.SIGSTOP)  # it holds the move up
    move = source.freeflow("migrate", RECEIVER, "--to", target.address)
    wait_until(lambda: len(hosts_of(source, RECEIVER)) == 2, "the target to expect it")
    os.kill(router, signal.SIGKILL)
    status, output = outcome(move)
    os.kill(program_pid(transfer.receiver), signal.SIGCONT)
    assert (status, "stays where it is" in output) == (1, True)
    transfer.assert_it_moves()
    transfer.assert_it_ends_whole()


def test_a_target_without_the_memory_refuses_before_anything_stops(cluster):
    source, target = cluster.hosts[0], cluster.add_host()
    (target.scratch / "meminfo").write_text("MemAvailable: 1024 kB\n")
    script = 'mount --bind meminfo /proc/meminfo && exec "$@"'
    target.prefix = [*target.prefix, "unshare", "--mount", "sh", "-c", script, "sh"]
    cluster.join(target, "--accept-processes")
    cluster.wait_for_links()
    transfer = Transfer([source, source])
    output = refusal(source, RECEIVER, target.address, "--criu")
    assert "on the target, 1 MiB of memory are free" in output
    assert "at rest" not in output
    transfer.assert_it_moves()
    transfer.assert_it_ends_whole()


def test_a_container_that_is_killed_during_its_move_leaves_nothing(hosts):
    transfer = Transfer(hosts)
    routers = [host.router_pid() for host in hosts]
    os.kill(program_pid(transfer.receiver), signal.SIGSTOP)
    move = hosts[0].freeflow("migrate", RECEIVER, "--to", hosts[0].address)
    wait_until(lambda: len(hosts_of(hosts[0], RECEIVER)) == 2, "the target to expect it")
    transfer.receiver.kill()
    assert "the container has ended" in outcome(move)[1]
    wait_until(lambda: not hosts_of(hosts[0], RECEIVER), "it to go")
    assert [host.router_pid() for host in hosts] == routers
