"""Metrics, health routes, port counters and `freeflow top`."""

import json
import math
import os
import pty
import re
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from tests.system.idle import outcome
from tests.system.monitoring import Prometheus, get, samples, serve_metrics
from tools.harness.host import finish, free_port, wait_for_listener, wait_until
from tools.harness.load import Load

RULES = Path("docs/monitoring/alerts.yaml").absolute()
DASHBOARD = json.loads(Path("docs/monitoring/dashboard.json").read_text())
POLICY = """
tenants:
  - {name: blue, rate: 10Gbit, containers: [{name: capped, rate: 100Mbit}]}
  - name: red
    rules: [{action: deny}]
"""
COUNTERS = "/sys/class/infiniband/rxe_ff0/ports/1/counters"


def transfer(host, verb, size, count):
    """Runs perftest between two containers of `blue`, which then run what their input says."""
    port = free_port()
    command = f"ib_{verb}_bw -F -s {size} -n {count} -p {port}"
    # Its last step, timing the processor's clock, may fail under load, and sends nothing.
    script = "{} >&2; echo ended; exec sh"
    server = host.start(["sh", "-c", script.format(command)], tenant="blue", name=f"{verb}-server")
    wait_for_listener(server, port)
    client = host.start(
        ["sh", "-c", script.format(f"{command} 127.0.0.1")], tenant="blue", name=verb
    )
    for process in (client, server):
        assert "ended\n" in iter(process.stdout.readline, "")
    return client, server


def test_prometheus_scrapes_both_daemons_and_serves_the_dashboard(host):
    daemons = serve_metrics(host)
    prometheus = Prometheus(host, daemons, RULES)
    host.apply(POLICY)
    sizes = {"write": 1_000_003, "send": 4097, "read": 65_537}
    containers = {verb: transfer(host, verb, size, 1001) for verb, size in sizes.items()}
    prometheus.wait_for('up{job="freeflow"}', [1, 1])
    for verb, size in sizes.items():
        sent = [1001 * size]
        source, sink = (f"{verb}-server", verb) if verb == "read" else (verb, f"{verb}-server")
        series = 'freeflow_container_{}_total{{tenant="blue",container="{}"}}'.format
        prometheus.wait_for(series("requests", verb), [1001])
        prometheus.wait_for(series("request_bytes", verb), sent)
        prometheus.wait_for(series("transmit_bytes", source), sent)
        prometheus.wait_for(series("receive_bytes", sink), sent)
        assert prometheus.values(series("transmit_bytes", sink)) == [0]
    prometheus.wait_for('freeflow_orchestrator_containers{tenant="blue"}', [6])

    Load(host, "capped", ["ib_write_bw"], "blue")
    prometheus.wait_for('freeflow_container_queue_pairs{container="capped"}', [1])
    for query in [target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]]:
        filled = query.replace("$tenant", ".+").replace("$__rate_interval", "1m")
        wait_until(lambda q=filled: any(map(math.isfinite, prometheus.values(q))), query)
    prometheus.wait_for(
        'freeflow_container_throttled_seconds_total{container="capped"} > bool 0', [1]
    )
    for name in set(re.findall(r"freeflow_\w+", RULES.read_text())):
        assert prometheus.values(name), name
    for address in daemons:
        finish(host.spawn(["promtool", "check", "metrics"]), text=get(address, "/metrics")[1])

    finish(containers["write"][0])
    prometheus.wait_for('count({container="write"})', [])
    assert prometheus.values('freeflow_container_requests_total{container="send"}') == [1001]


def test_the_manual_lists_every_metric_and_no_other(host):
    daemons = serve_metrics(host)
    host.apply(POLICY)
    Load(host, "capped", ["ib_write_bw"], "blue")
    refused = ["sh", "-c", "ibv_rc_pingpong -r 1000000 2>/dev/null; echo; read -r _"]
    host.start(refused, tenant="blue").stdout.readline()
    pages = "".join(get(address, "/metrics")[1] for address in daemons)
    listed = re.findall(r"`((?:freeflow|process)_\w+)`", Path("docs/metrics.md").read_text())
    assert set(re.findall(r"# TYPE (\w+)", pages)) == set(listed)


def test_promtool_accepts_the_rules_and_each_fires_on_its_fault(host):
    assert "SUCCESS: 9 rules" in finish(host.spawn(["promtool", "check", "rules", RULES]))
    cases = Path("tests/system/alerts_test.yaml").absolute()
    assert "SUCCESS" in finish(host.spawn(["promtool", "test", "rules", cases]))


def test_errors_are_counted_by_status_and_denials_too(host):
    router, _ = serve_metrics(host)
    host.apply(POLICY)

    def fail(tenant, server_flags):
        port = free_port()
        script = f"ibv_rc_pingpong -g 1 -p {port} {{}}; cat"
        server = host.start(["sh", "-c", script.format(server_flags)], tenant=tenant, name="server")
        wait_for_listener(server, port)
        host.start(["sh", "-c", script.format("127.0.0.1")], tenant=tenant, name="client")

    fail("blue", "-s 16")
    fail("red", "")
    for series in [
        'errors_total{tenant="blue",container="server",status="loc_len_err"}',
        'errors_total{tenant="blue",container="client",status="rem_inv_req_err"}',
        'denials_total{tenant="red",container="server"}',
    ]:
        wait_until(lambda s=series: samples(router).get(f"freeflow_container_{s}") == 1, series)


def test_health_and_readiness_say_what_is_wrong(host):
    router, orchestrator = serve_metrics(host)
    for address in (router, orchestrator):
        assert get(address, "/healthz") == get(address, "/readyz") == (200, "ok\n")
        assert get(address, "/metrics", "HEAD") == (200, "")
        assert get(address, "/metrics", "POST")[0] == 405
        assert get(address, "/index.html")[0] == 404
    os.kill(host.orchestrator_pid(), signal.SIGKILL)
    wait_until(lambda: get(router, "/readyz")[0] == 503, "the router to notice")
    assert "does not hear from the orchestrator" in get(router, "/readyz")[1]
    assert get(router, "/healthz")[0] == 200
    assert samples(router)["freeflow_router_ready"] == 0
    finish(host.freeflow("up"))
    assert get(router, "/readyz")[0] == get(orchestrator, "/readyz")[0] == 200


def test_a_command_that_looks_for_the_orchestrator_is_no_refused_request(host):
    orchestrator = serve_metrics(host)[1]
    finish(host.start(["true"]))
    counts = samples(orchestrator)
    assert counts['freeflow_orchestrator_requests_total{outcome="served"}'] > 0
    assert counts['freeflow_orchestrator_requests_total{outcome="refused"}'] == 0


def test_scrapers_that_hang_or_babble_stop_no_transfer(host):
    router, _ = serve_metrics(host)
    address = ("127.0.0.1", int(router.split(":")[1]))
    scrapers = [socket.create_connection(address) for _ in range(30)]
    scrapers[0].sendall(b"GET /metrics HTTP/1.1\r\n" + b"X: y\r\n" * 10_000)
    scrapers[1].sendall(b"GET /metrics HTTP/1.1\r\n\r\n")
    assert "1000 iters in" in host.run_pair(["ibv_rc_pingpong", "-g", "1"])[1]
    for scraper in scrapers:
        scraper.close()
    assert samples(router)["freeflow_router_ready"] == 1


def test_the_orchestrator_takes_the_next_port_and_a_taken_one_starts_nothing(host):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        status, output = outcome(host.freeflow("up", "--metrics", f"localhost:{port - 1}"))
    assert (status, f"cannot serve metrics on 127.0.0.1:{port}" in output) == (1, True), output
    assert host.orchestrator_pid() is None


@pytest.mark.parametrize(
    "address", ["9470", "127.0.0.1", "127.0.0.1:0", "::1:9470", "127.0.0.1:1,2"]
)
def test_a_malformed_address_names_the_fix(host, address):
    status, output = outcome(host.freeflow("up", "--metrics", address))
    assert (status, "write it as 127.0.0.1:9470" in output) == (1, True), output


def test_port_counters_reach_a_shell_and_the_node_exporter(host):
    client, server = transfer(host, "write", 65_536, 1000)

    def read(name):
        print(f"cat {COUNTERS}/{name}", file=server.stdin, flush=True)
        return int(server.stdout.readline())

    wait_until(lambda: read("port_rcv_packets") == 1000, "the receiver's counters")
    assert (read("port_rcv_data"), read("port_xmit_data")) == (65_536 * 1000 / 4, 0)

    port = free_port()
    print(
        'exec prometheus-node-exporter --path.sysfs="$SYSFS_PATH" --collector.disable-defaults',
        f"--collector.infiniband --log.level=error --web.listen-address=127.0.0.1:{port}",
        file=client.stdin,
        flush=True,
    )
    wait_for_listener(client, port)
    sent = 'node_infiniband_port_data_transmitted_bytes_total{device="rxe_ff0",port="1"}'
    wait_until(lambda: samples(f"127.0.0.1:{port}").get(sent) == 65_536_000, "the sender's")


def test_top_shows_rates_as_json_as_a_table_and_live(host):
    assert "no router runs" in outcome(host.freeflow("top"))[1]
    host.apply(POLICY)
    Load(host, "capped", ["ib_write_bw"], "blue")
    lines = finish(host.freeflow("top", "--json", "--count", 2, "--interval", 0.5)).splitlines()
    sender, receiver = json.loads(lines[1])["containers"]
    assert (sender["name"], receiver["name"], len(lines)) == ("capped", "capped-server", 2)
    assert 0 < sender["bits_per_second"] < 110e6
    assert sender["throttled"] > 0 == receiver["throttled"] == receiver["bits_per_second"]
    assert re.search(r"capped +blue .*bit/s", finish(host.freeflow("top", "-i", 0.2)))
    assert "No containers" in finish(host.freeflow("top", "-i", 0.05, "--tenant", "red"))

    screen, terminal = pty.openpty()
    command = [host.tree / "bin/freeflow", "top", "-i", "0.05"]
    with subprocess.Popen(command, stdout=terminal, env=host.environment) as live:
        os.close(terminal)
        shown = b""
        while shown.count(b"\033[H") < 3:
            shown += os.read(screen, 4096)
        live.terminate()
    os.close(screen)
    assert shown.count(b"capped-server") >= 2
