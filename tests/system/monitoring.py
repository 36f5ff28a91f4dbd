"""Reading metrics, by hand and through a real Prometheus."""

import json
import urllib.error
import urllib.parse
import urllib.request

from tools.harness.host import finish, free_port, wait_for_listener, wait_until

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def get(address, path, method="GET"):
    """The status and the body."""
    request = urllib.request.Request(f"http://{address}{path}", method=method)
    try:
        with DIRECT.open(request, timeout=30) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


def samples(address):
    status, page = get(address, "/metrics")
    assert status == 200, page
    lines = (line.rsplit(" ", 1) for line in page.splitlines() if not line.startswith("#"))
    return {series: float(value) for series, value in lines}


def serve_metrics(host):
    """Starts the daemons, and returns the router's address and the orchestrator's."""
    router, orchestrator = (f"127.0.0.1:{free_port()}" for _ in range(2))
    flags = ["--metrics", router, "--orchestrator-metrics", orchestrator]
    finish(host.freeflow("up", "--name", "host", *flags))
    return router, orchestrator


class Prometheus:
    def __init__(self, host, targets, rules):
        job = {"job_name": "freeflow", "static_configs": [{"targets": targets}]}
        settings = {
            "global": {"scrape_interval": "200ms"},
            "rule_files": [str(rules)],
            "scrape_configs": [job],
        }
        (host.scratch / "prometheus.yml").write_text(json.dumps(settings))
        port = free_port()
        self.address = f"127.0.0.1:{port}"
        flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--log.level=error"]
        process = host.spawn(["prometheus", *flags, f"--web.listen-address={self.address}"])
        wait_for_listener(process, port)
        wait_until(lambda: get(self.address, "/-/ready")[0] == 200, "Prometheus")

    def values(self, query):
        status, body = get(
            self.address, "/api/v1/query?" + urllib.parse.urlencode({"query": query})
        )
        assert status == 200, body
        return [float(item["value"][1]) for item in json.loads(body)["data"]["result"]]

    def wait_for(self, query, values):
        wait_until(lambda: self.values(query) == values, f"{query} to be {values}")
