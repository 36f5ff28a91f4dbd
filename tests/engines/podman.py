"""Podman on a machine of a test's own, with a network that gives containers a NIC."""

import json
import re

from tests.system.idle import outcome
from tools.harness import perftest
from tools.harness.host import STOCK_PORT, calibrated, finish, wait_until

SERVER, CLIENT = "10.89.0.11", "10.89.0.12"
IMAGE = "localhost/stock"
HOOKS = "--hooks-dir=/run/hooks"
PODMAN = [
    *["podman", "--runtime=runc", "--storage-driver=overlay", "--cgroup-manager=cgroupfs"],
    *["--events-backend=none", "--network-backend=cni", "--network-config-dir=/run/networks"],
]
CONFINED = ["--cap-drop=all", "--security-opt=no-new-privileges", "--user=1000", "--read-only"]
LIMITS = ["--ulimit=nofile=1024:1024", "--ulimit=nproc=1024:1024"]
UCX_PORT = 13337


def network(name, number, *chained):
    ranges = [[{"subnet": f"10.89.{number}.0/24"}]]
    bridge = {
        "type": "bridge",
        "bridge": name,
        "ipam": {"type": "host-local", "ranges": ranges},
        "capabilities": {"ips": True},
    }
    return json.dumps({"cniVersion": "0.4.0", "name": name, "plugins": [bridge, *chained]})


def write(machine, path, text):
    machine.run("sh", "-ec", 'mkdir -p "${0%/*}"; cat >"$0"', path, text=text)


def set_up(machine, root, daemons_folder):
    """`root` becomes the image."""
    folders = json.dumps(["/usr/lib/cni", str(machine.tree / "lib/cni")])
    write(machine, "/run/containers.conf", f"[network]\ncni_plugin_dirs = {folders}\n")
    machine.environment["CONTAINERS_CONF"] = "/run/containers.conf"
    plugin = {"type": "freeflow", "tenant": "blue", "dir": str(daemons_folder)}
    write(machine, "/run/networks/rdma.conflist", network("rdma", 0, plugin))
    write(machine, "/run/hooks/freeflow.json", finish(machine.freeflow("config", "hook")))
    machine.run("tar", "-C", root, "-cf", "/run/image.tar", ".")
    machine.run(*PODMAN, "import", "/run/image.tar", IMAGE)


def start(machine, name, command, *flags, image=(IMAGE,), hooks=(HOOKS,)):
    run = ["run", "--rm", "-i", f"--name={name}", *CONFINED, *LIMITS, *flags]
    return machine.spawn([*PODMAN, *hooks, *run, *image, *command])


def pid_of(machine, name):
    status, output = outcome(machine.spawn([*PODMAN, "inspect", "-f={{.State.Pid}}", name]))
    return int(output.split()[-1]) if status == 0 else 0


def server_has_port(machine, port):
    pid = pid_of(machine, "server")
    sockets = ["nsenter", f"--target={pid}", "--net", "ss", "-Hltn", f"sport = {port}"]
    return pid and "LISTEN" in outcome(machine.spawn(sockets))[1]


def run_pair(machine, server_command, client_command, is_listening, *flags, **options):
    def launch(name, command, address):
        return start(machine, name, command, f"--network=rdma:ip={address}", *flags, **options)

    def once():
        server = launch("server", server_command, SERVER)
        wait_until(lambda: server.poll() is not None or is_listening(), "the server")
        assert server.poll() is None, finish(server)
        client = launch("client", client_command, CLIENT)
        try:
            return "", finish(client, 120)
        finally:
            server.communicate(timeout=60)

    return calibrated(once)[1]


def bytes_carried(machine):
    return machine.status()["hosts"][0]["bytes"]


def check_ucx_perftest(machine, size, count):
    """UCX takes its buffers from SysV segments, and would fall back on TCP without a word."""
    before = bytes_carried(machine)
    client = ["ucx_perftest", SERVER, "-t", "tag_bw", "-s", size, "-n", count, "-w", 10]
    output = run_pair(machine, ["ucx_perftest"], client, lambda: server_has_port(machine, UCX_PORT))
    assert re.search(rf"Final: +{count} ", output) and "freeflow:" not in output, output
    assert bytes_carried(machine) - before >= size * count


def check_file_on_overlay_root(machine):
    """perftest reads from a MAP_SHARED file, and then the verbs tests check such a file's bytes."""
    before = bytes_carried(machine)
    script = 'grep -q "^overlay / overlay" /proc/mounts && head -c 1M /dev/zero >/tmp/f && "$@"'
    program = ["sh", "-c", script, "-", "ib_read_bw", "-n", 100, "--mmap=/tmp/f"]
    output = run_pair(
        machine,
        program,
        [*program, SERVER],
        lambda: server_has_port(machine, STOCK_PORT),
        "--read-only=false",
    )
    assert perftest.rows(output)
    assert bytes_carried(machine) - before >= 65536 * 100

    tests = ["verbs_tests", "--gtest_filter=DiskFile.*/Tmp:SharedMemory.ASysv*"]
    flags = ["--network=rdma", "--read-only=false"]
    assert "PASSED  ] 8 tests" in finish(start(machine, "c", tests, *flags))
