"""GIDs that follow a container's addresses."""

import re

import pytest

from tests.system.idle import idle
from tools.harness.host import STOCK_PORT, Host, finish, finish_pair, wait_for_listener, wait_until
from tools.harness.network import Namespace


@pytest.fixture
def root_host(host):
    """Its containers may change their own addresses."""
    namespace = Namespace()
    with Host(host.tree, prefix=namespace.prefix) as made:
        yield made
    namespace.close()


class Shell:
    """A container that runs what it is told, while a stock program prints its device's events."""

    def __init__(self, host, **options):
        self.process = host.start(["sh"], **options)
        self.events = host.scratch / "events"
        self.run(f"PATH=$PATH:/usr/sbin; ibv_asyncwatch >{self.events} & trap 'kill $!' EXIT")
        wait_until(lambda: self.events.exists() and self.events.read_text(), "the watcher")

    def run(self, script):
        print(f"{script}; echo finished", file=self.process.stdin, flush=True)
        return "".join(iter(self.process.stdout.readline, "finished\n"))

    def change(self, script):
        before = self.events.read_text().count("GID_CHANGE")
        self.run(script)
        wait_until(lambda: self.events.read_text().count("GID_CHANGE") > before, "the event")

    def gids(self):
        return re.findall(r"GID\[ *\d\]:\s*(\S+),", self.run("ibv_devinfo -v"))


def test_the_gid_follows_the_address_at_the_same_index_with_an_event(root_host):
    shell = Shell(root_host, ip="10.77.0.1")
    assert shell.gids()[1:] == ["::ffff:10.77.0.1"] * 7
    shell.change("ip address del 10.77.0.1/16 dev eth0; ip address add 10.77.0.5/16 dev eth0")
    assert shell.gids() == ["fe80::5efe:a4d:5", *["::ffff:10.77.0.5"] * 7]
    shell.change("ip address add fd77::5/64 dev eth0 nodad")
    assert shell.gids()[1:4] == ["::ffff:10.77.0.5", "fd77::5", "::ffff:10.77.0.5"]

    print("ibv_rc_pingpong -g 1; exit", file=shell.process.stdin, flush=True)
    wait_for_listener(shell.process, STOCK_PORT)
    client = root_host.start(["ibv_rc_pingpong", "-g", 1, "10.77.0.5"], ip="10.77.0.1")
    assert "1000 iters" in finish_pair(shell.process, client)[1]


def test_a_container_cannot_take_anothers_address_until_that_is_free(root_host):
    owner = idle(root_host, ip="10.77.0.2")
    shell = Shell(root_host, ip="10.77.0.1")
    script = "ip address flush dev eth0; ip address add 10.77.0.2/16 dev eth0"
    print(script, file=shell.process.stdin, flush=True)
    assert "has the address 10.77.0.2" in shell.process.stdout.readline()
    assert shell.gids()[1] == "::ffff:10.77.0.1"
    owner.kill()
    wait_until(lambda: shell.gids()[1] == "::ffff:10.77.0.2", "the GID")
    finish(shell.process)


def test_a_container_without_ip_follows_the_network_that_it_was_started_in(root_host):
    shell = Shell(root_host)
    assert shell.gids()[1] == "::ffff:127.0.0.1"
    shell.change("ip link add net1 up type veth; ip address add 198.51.100.7/24 dev net1")
    assert shell.gids()[1] == "::ffff:198.51.100.7"
    finish(shell.process)


@pytest.mark.parametrize("program", ["ibv_rc_pingpong", "ibv_ud_pingpong"])
@pytest.mark.parametrize(("index", "ipv4"), [(1, []), (2, ["auto"])])
def test_stock_programs_run_over_ipv6(host, program, index, ipv4):
    server = host.start(["sh", "-c", f"echo; exec {program} -g {index}"], ip=["fd77::1", *ipv4])
    server.stdout.readline()
    wait_for_listener(server, STOCK_PORT)
    # These programs listen on IPv4 if they can, so they meet there, on the server's loopback.
    meet = ["nsenter", f"--target={server.pid}", "--net", "--preserve-credentials"]
    client = host.start([*meet, program, "-g", index, "127.0.0.1"], ip=["fd77::2", *ipv4])
    output = finish_pair(server, client)[1]
    assert "GID fd77::1" in output
    assert "1000 iters" in output
