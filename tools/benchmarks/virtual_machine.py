"""From an emulated guest to a container, beside its SoftRoCE and its TCP over virtio-net."""

import re
from collections.abc import Callable, Iterator, Sequence
from subprocess import Popen

from tools.benchmarks.data_path import MEDIAN
from tools.benchmarks.figure import TREE, Figure, medians
from tools.harness import perftest
from tools.harness.host import (
    CLIENT_IP,
    SERVER_IP,
    STOCK_PORT,
    Host,
    calibrated,
    finish,
    finish_pair,
    wait_for_listener,
)
from tools.harness.virtual_machine import VirtualMachine

GIGABITS = "BW average[Gb/sec]"
QPERF_PORT = 19765
BANDWIDTH = ["ib_write_bw", "-F", "-s", 65536, "--noPeak", "--report_gbits", "-n"]
LATENCY = ["ib_read_lat", "-F", "-n"]
# SoftRoCE needs a peer with that driver, so both of its ends are in the guest.
BARE_PAIR = (
    f'"$@" >/dev/null & until ss -Hltn sport {STOCK_PORT} | grep -q .; do sleep 0.1; done; '
    '"$@" 127.0.0.1'
)


def serve(host: Host, command: Sequence[object], port: int) -> Popen[str]:
    server = host.start(["sh", "-c", 'echo; exec "$@"', "sh", *command], ip=SERVER_IP)
    assert server.stdout is not None
    server.stdout.readline()  # it has its own network now
    wait_for_listener(server, port)
    return server


def measure(host: Host, guest: VirtualMachine) -> list[float]:
    def first_row(run: Callable[[], tuple[str, str]]) -> dict[str, float]:
        return perftest.rows(calibrated(run)[1])[0]

    def ours(*command: object) -> dict[str, float]:
        return first_row(
            lambda: finish_pair(
                serve(host, command, STOCK_PORT), guest.start([*command, SERVER_IP])
            )
        )

    def bare(*command: object) -> dict[str, float]:
        return first_row(lambda: ("", guest.run("sh", "-c", BARE_PAIR, "sh", *command)))

    figures = [ours(*BANDWIDTH, 50_000)[GIGABITS], bare(*BANDWIDTH, 750)[GIGABITS]]
    figures += [ours(*LATENCY, 2000)[MEDIAN], bare(*LATENCY, 300)[MEDIAN]]
    server = serve(host, ["qperf"], QPERF_PORT)
    tcp = guest.run(
        "qperf", SERVER_IP, "-uu", "-t", 1, "-m", 65536, "tcp_bw", "-m", 1, "tcp_lat", "quit"
    )
    finish(server)
    bytes_per_second, nanoseconds = map(float, re.findall(r"=\s*([\d.]+)", tcp))
    return [*figures, 8 * bytes_per_second / 1e9, 2 * nanoseconds / 1000]


def to_container() -> Iterator[Figure]:
    with Host(TREE) as host, VirtualMachine(host, qemu_flags=["-smp", "2"], ip=CLIENT_IP) as guest:
        rate, rxe_rate, time, rxe_time, tcp_rate, tcp_time = medians(lambda: measure(host, guest))
    work = "ib_write_bw, 64 KiB (emulated)"
    yield Figure(work, rate, "Gbit/s", "SoftRoCE", rxe_rate, at_least=10)
    yield Figure(work, rate, "Gbit/s", "TCP", tcp_rate)
    work = "ib_read_lat (emulated)"
    yield Figure(work, time, "us", "SoftRoCE", rxe_time)
    yield Figure(work, time, "us", "twice tcp_lat", tcp_time)
