"""Runs stock programs to their end while something keeps moving them."""

from concurrent.futures import ThreadPoolExecutor

from tools.harness import perftest
from tools.harness.host import (
    CLIENT_IP,
    SERVER_IP,
    STOCK_PORT,
    RunError,
    calibrated,
    finish,
    listening_ports,
    wait_until,
)


def requests_of(host, name):
    found = host.container(name)
    return found["requests"] + found["self_reported_requests"] if found else 0


def keeps_sending(host, output):
    least = requests_of(host, "client") + 10
    wait_until(lambda: output.done() or requests_of(host, "client") > least, "traffic")
    return not output.done()


def finds_it(move, number):
    """False if the program had just ended."""
    try:
        move(number)
    except RunError as error:
        if "no container is named" not in str(error):
            raise
        return False
    return True


def run_across(hosts, server, client, listens, move, moves):
    """Calls move(number) that often. Returns None unless the client was sending before and after
    each."""
    finish(hosts[0].freeflow("up"))
    first = hosts[0].start(server, ip=SERVER_IP, name="server")
    wait_until(lambda: first.poll() is not None or listens(first), "the server")
    second = hosts[-1].start(client, ip=CLIENT_IP, name="client")
    with ThreadPoolExecutor(2) as pool:
        outputs = [pool.submit(finish, process) for process in (first, second)]
        try:
            for number in range(moves + 1):
                in_time = keeps_sending(hosts[0], outputs[1])
                if in_time and number < moves and not finds_it(move, number):
                    in_time = False
                    break
            results = [output.result() for output in reversed(outputs)][::-1]
        except BaseException:
            for process in (first, second):
                process.terminate()
            raise
    return results if in_time else None


def lengthened(run, length):
    """On a slow machine the programs can end, cleanly, before the moves do."""
    for factor in [1, 3, 9]:
        if outputs := calibrated(lambda factor=factor: run(factor * length)):
            return outputs, factor * length
    raise AssertionError("the programs never outlasted the moves")


def check_write_bw(hosts, move, *, moves=2, seconds=2):
    def listens(server):
        return hosts[0].container("server") and STOCK_PORT in listening_ports(server.pid)

    def run(length):
        command = ["ib_write_bw", "-D", length, "-q", 4, "-s", 4096]
        return run_across(hosts, command, [*command, SERVER_IP], listens, move, moves)

    outputs, _ = lengthened(run, seconds)
    assert [perftest.rows(output)[0]["#bytes"] for output in outputs] == [4096, 4096]


def check_rping(hosts, move, *, moves=2, pings=10_000):
    def listens(_):
        return (hosts[0].container("server") or {}).get("cm_listeners")

    def run(length):
        command = ["rping", "-V", "-C", length, "-a", SERVER_IP]  # -V checks each ping's data
        return run_across(hosts, [*command, "-s"], [*command, "-c", "-v"], listens, move, moves)

    (_, output), pings = lengthened(run, pings)
    # That goes to stderr, and so can land inside a line.
    output = output.replace("client DISCONNECT EVENT...\n", "")
    assert output.count("ping data: rdma-ping-") == pings
    assert "mismatch" not in output
