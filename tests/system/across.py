"""Runs stock programs to their end while something keeps moving them."""

from concurrent.futures import ThreadPoolExecutor

from tools.harness import perftest
from tools.harness.host import (
    CLIENT_IP,
    SERVER_IP,
    STOCK_PORT,
    calibrated,
    finish,
    listening_ports,
    wait_until,
)


def requests_of(host, name):
    return (host.container(name) or {}).get("requests", 0)


def run_across(hosts, server, client, listens, move, moves):
    """Calls move(number) that often, each time once the client has sent more."""
    finish(hosts[0].freeflow("up"))
    first = hosts[0].start(server, ip=SERVER_IP, name="server")
    wait_until(lambda: first.poll() is not None or listens(first), "the server")
    second = hosts[-1].start(client, ip=CLIENT_IP, name="client")
    with ThreadPoolExecutor(2) as pool:
        outputs = [pool.submit(finish, process) for process in (first, second)]
        try:
            for number in range(moves + 1):
                least = requests_of(hosts[0], "client") + 10
                wait_until(
                    lambda least=least: outputs[1].done() or requests_of(hosts[0], "client") > least,
                    "traffic",
                )
                assert not outputs[1].done(), f"after {number} moves: {outputs[1].result()}"
                if number < moves:
                    move(number)
        except BaseException:
            for process in (first, second):
                process.terminate()
            raise
        return [output.result() for output in outputs]


def check_write_bw(hosts, move, *, moves=2, seconds=2):
    command = ["ib_write_bw", "-D", seconds, "-q", 4, "-s", 4096]

    def listens(server):
        return hosts[0].container("server") and STOCK_PORT in listening_ports(server.pid)

    outputs = calibrated(
        lambda: run_across(hosts, command, [*command, SERVER_IP], listens, move, moves)
    )
    assert [perftest.rows(output)[0]["#bytes"] for output in outputs] == [4096, 4096]


def check_rping(hosts, move, *, moves=2, pings=20_000):
    """-V checks each ping's data."""
    command = ["rping", "-V", "-C", pings, "-a", SERVER_IP]

    def listens(_):
        return (hosts[0].container("server") or {}).get("cm_listeners")

    outputs = run_across(hosts, [*command, "-s"], [*command, "-c", "-v"], listens, move, moves)
    assert outputs[1].count("ping data: rdma-ping-") == pings
    assert "mismatch" not in outputs[1]
