"""`helm install` alone gives unmodified pods RDMA, and `helm uninstall` leaves nothing."""

from tests.kubernetes.deployment import (
    RPING_PORT,
    RPING_SERVER,
    SYSTEM,
    network_policy,
    pod,
    service,
)
from tests.system.idle import outcome
from tools.harness import perftest
from tools.harness.host import STOCK_PORT, calibrated, finish_pair, wait_until

MPIRUN = """
mpirun --allow-run-as-root --host a.mpi,b.mpi --bind-to none --mca orte_keep_fqdn_hostnames t
  --mca mpi_yield_when_idle 1 hpcc
"""


def test_perftest_and_rping_run_between_nodes_by_address_and_by_a_services_name(cluster):
    ports = [
        {"name": "perftest", "port": STOCK_PORT},
        {"name": "rping", "port": 4000, "targetPort": "rping"},
    ]
    named = {"ports": [{"name": "rping", "containerPort": RPING_PORT}]}
    address, _ = cluster.start(
        service("store", {"app": "server"}, ports=ports),
        pod("server", "n1", RPING_SERVER, container=named),
        pod("client", "n2"),
    )
    cluster.await_listeners("server")
    assert cluster.reaches("client", address)
    # Until kube-proxy and the DNS have it too.
    wait_until(lambda: cluster.reaches("client", "store", 4000), "the Service")
    assert not cluster.reaches("client", "store", RPING_PORT)

    def write_to(target, *flags):
        command = ["ib_write_bw", "-n", 200, *flags]
        server = cluster.spawn("server", *command)
        if "-R" in flags:
            cluster.await_listeners("server", 2)
        else:
            cluster.await_port("server", STOCK_PORT)
        return finish_pair(server, cluster.spawn("client", *command, target))

    for arguments in [[address], ["store"], ["store", "-R"]]:
        before = cluster.container("client")["bytes"]
        assert perftest.rows(calibrated(lambda given=arguments: write_to(*given))[1])
        assert cluster.container("client")["bytes"] - before >= 200 * 65536


def test_an_mpi_job_runs_across_both_nodes(cluster):
    ranks = [
        pod(name, node, "exec /usr/sbin/sshd -De", metadata={"labels": {"job": "mpi"}})
        for name, node in [("a", "n1"), ("b", "n2")]
    ]
    for rank in ranks:
        rank["spec"].update(hostname=rank["metadata"]["name"], subdomain="mpi")
    cluster.start(service("mpi", {"job": "mpi"}, clusterIP="None"), *ranks)
    for host in ["a.mpi", "b.mpi"]:
        wait_until(lambda h=host: outcome(cluster.spawn("a", "ssh", h, "true"))[0] == 0, host)
    cluster.run("a", *MPIRUN.split())
    report = cluster.run("a", "cat", "/hpccoutf.txt")
    assert "Success=1" in report and "CommWorldProcs=2" in report
    assert all(cluster.container(name)["bytes"] > 100 << 20 for name in "ab")


def test_a_policy_holds_from_a_pods_first_instruction_and_only_pods_that_ask_get_a_nic(cluster):
    [address] = cluster.start(pod("server", "n1", RPING_SERVER))
    cluster.await_listeners("server")
    connect = f"rping -c -V -C 2 -a {address}"
    ingress = [{"from": [{"podSelector": {"matchLabels": {"app": "friend"}}}]}]
    cluster.create(
        network_policy("friends", {"app": "server"}, ingress=ingress),
        pod("friend", "n2", connect, restartPolicy="Never"),
        pod("stranger", "n2", connect, restartPolicy="Never"),
        pod("plain", "n2", "ls -A /dev /etc/ld.so.preload", limits={}, restartPolicy="Never"),
    )
    phases = {
        name: cluster.await_phase(name, "Succeeded", "Failed")["phase"]
        for name in ["friend", "stranger", "plain"]
    }
    assert phases == {"friend": "Succeeded", "stranger": "Failed", "plain": "Failed"}
    logs = {name: cluster.kubectl("logs", name, "-n", cluster.namespace) for name in phases}
    assert "RDMA_CM_EVENT_REJECTED" in logs["stranger"]
    assert "freeflow" not in logs["plain"] and "No such file" in logs["plain"]


def test_uninstalling_leaves_nothing_in_the_cluster_or_on_a_node(lasting_cluster):
    cluster = lasting_cluster
    cluster.enter_new_namespace()
    cluster.start(pod("server", "n1", RPING_SERVER))
    cluster.await_listeners("server")

    def files(node):
        # The runtime's and the kubelet's own records are theirs to clear.
        theirs = ["-name", "containerd", "-prune", "-o", "-path", "/var/lib/kubelet/pods", "-prune"]
        search = ["find", "/etc", "/opt", "/run", "/var/lib", "-xdev", "-ignore_readdir_race"]
        return node.run(*search, *theirs, "-o", "-name", "*freeflow*", "-print")

    def objects():
        kinds = "all,crd,configmaps,secrets,serviceaccounts,roles,rolebindings"
        listing = cluster.kubectl("get", f"{kinds},clusterroles,clusterrolebindings", "-A")
        return [line for line in listing.splitlines() if "freeflow" in line]

    assert objects() and all(map(files, cluster.nodes.values()))
    cluster.plane.helm("uninstall", "freeflow", SYSTEM)
    wait_until(lambda: not objects(), "the objects to go")
    assert [files(node) for node in cluster.nodes.values()] == ["", ""]
    cluster.start(pod("plain", "n1", limits={}))
    cluster.delete("pod/server")
