"""An etcd that answers, and that FreeFlow cannot use."""

import pytest

from tests.system.idle import outcome
from tools.harness.host import RunError, finish, wait_until

METRICS = "127.0.0.1:9471"


def refusal_of_a_new_host(cluster):
    with pytest.raises(RunError) as refusal:
        cluster.join(cluster.add_host())
    return str(refusal.value)


def test_an_etcd_without_its_gateway_or_with_users_is_named_with_the_fix(cluster):
    cluster.etcd.kill()
    cluster.start_etcd("--enable-grpc-gateway=false")
    assert "start it with --enable-grpc-gateway=true" in refusal_of_a_new_host(cluster)
    cluster.etcd.kill()
    cluster.start_etcd()
    for words in ["user add root:secret", "user grant-role root root", "auth enable"]:
        cluster.etcd.control(*words.split())
    assert "user authentication on" in refusal_of_a_new_host(cluster)


def test_a_full_etcd_fails_the_health_checks_until_it_has_room(cluster):
    host = cluster.add_host()
    cluster.join(host, "--orchestrator-metrics", METRICS)

    def page(path):
        return host.namespace.run(["curl", "--silent", f"http://{METRICS}/{path}"])

    wait_until(lambda: page("readyz") == "ok\n", "the orchestrator")
    cluster.etcd.kill()
    cluster.start_etcd("--quota-backend-bytes=500000")
    with pytest.raises(RunError, match="space exceeded"):
        cluster.etcd.control("put", "ballast", text="x" * 1_000_000)
    wait_until(lambda: "it is full" in page("readyz"), "the orchestrator to notice")
    assert "\nfreeflow_orchestrator_store_up 0\n" in page("metrics")
    assert "it is full" in finish(host.freeflow("status"))
    status, output = outcome(host.freeflow("doctor"))
    assert (status, "it is full" in output) == (1, True), output
    with pytest.raises(RunError, match="alarm disarm"):
        host.apply("tenants: [{name: blue}]")

    cluster.etcd.control("alarm", "disarm")
    wait_until(lambda: page("readyz") == "ok\n", "the orchestrator to recover")
    host.apply("tenants: [{name: blue}]")
