"""The `freeflow` command."""

import json
import os
import re
import signal
import subprocess

import pytest

from tests.system.idle import idle, outcome
from tools.harness.host import STOCK_PORT, finish, wait_for_listener, wait_until

RUN_FAILED = 125


@pytest.mark.parametrize(
    ("command", "status"),
    [
        (["true"], 0),
        (["sh", "-c", "exit 42"], 42),
        (["sh", "-c", "kill -TERM $$"], 143),
        (["no-such-program"], 127),
        (["/dev/null"], 126),
    ],
)
def test_run_exits_with_the_commands_status(host, command, status):
    assert outcome(host.start(command))[0] == status


@pytest.mark.parametrize("dashes", [["--"], []])
def test_run_passes_words_on_as_typed(host, dashes):
    words = ["a b", "", "--ip", "-h", "[x,y]", "$(true)", "status", "--", "++"]
    output = finish(host.freeflow("run", *dashes, "printf", "%s\\n", *words))
    assert output.splitlines() == words


def test_run_puts_the_library_before_other_preloaded_ones(host):
    host.environment["LD_PRELOAD"] = "libm.so.6"
    assert finish(host.start(["printenv", "LD_PRELOAD"])).endswith("/libffl.so:libm.so.6\n")


def test_run_passes_signals_on(host):
    script = "trap 'exit 7' TERM; echo up; while :; do sleep 0.05; done"
    container = host.start(["sh", "-c", script])
    container.stdout.readline()
    container.send_signal(signal.SIGTERM)
    assert container.wait(60) == 7


def test_racing_starts_get_the_same_router_and_the_same_network(host):
    containers = [
        host.start(["sh", "-c", "echo up; read -r _"], ip=f"10.77.0.{n}") for n in range(1, 9)
    ]
    assert [container.stdout.readline() for container in containers] == ["up\n"] * 8
    assert len(host.status()["containers"]) == 8
    assert (host.folder / "router.log").read_text().count("router started") == 1
    # A refusal shows that the address answers.
    script = "for n in {1..8}; do : </dev/tcp/10.77.0.$n/9; done 2>&1 | grep -c connect:.*refused"
    assert finish(host.start(["bash", "-c", script], ip="10.77.0.9")) == "8\n"


def test_ip_gives_a_namespace_with_that_address_and_none_leaves_the_callers(host):
    own = os.readlink("/proc/self/ns/net") + "\n"
    assert finish(host.start(["readlink", "/proc/self/ns/net"])) == own
    links = json.loads(finish(host.start(["ip", "-j", "-4", "address"], ip="10.77.0.5/24")))
    found = [(entry["local"], entry["prefixlen"]) for link in links for entry in link["addr_info"]]
    assert found == [("127.0.0.1", 8), ("10.77.0.5", 24)]


def test_tenants_use_the_same_addresses_and_do_not_meet(host):
    server = host.start(
        ["sh", "-c", "echo up; exec ibv_rc_pingpong -g 1"], ip="10.77.0.1", tenant="blue"
    )
    server.stdout.readline()
    wait_for_listener(server, STOCK_PORT)
    idle(host, ip="10.77.0.1", tenant="red")
    client = ["ibv_rc_pingpong", "-g", "1", "10.77.0.1"]
    status, output = outcome(host.start(client, ip="10.77.0.2", tenant="red"))
    assert (status, "Couldn't connect" in output) == (1, True)
    assert "1000 iters" in finish(host.start(client, ip="10.77.0.2", tenant="blue"))


def test_an_address_can_be_used_again_at_once(host):
    idle(host, ip="10.77.0.9")
    for _ in range(5):
        assert "1000 iters" in host.run_pair(["ibv_rc_pingpong", "-g", "1"])[1]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--ip", "10.77.0.1"], "has the address 10.77.0.1"),
        (["--name", "first"], "named first"),
        (["--ip", "10.77.0.256"], "not an IPv4 address"),
        (["--ip", "10.77.0.2/33"], "not an IPv4"),
        (["--ip", "127.0.0.2"], "loopback"),
        (["--ip", "10.77.0.2", "--ip", "10.77.0.3"], "one IPv4 and one IPv6"),
        (["--name", "../up"], "bad container name"),
        (["--tenant", "a b"], "bad tenant name"),
        (["--colour"], "unknown option --colour"),
    ],
)
def test_run_names_the_cause_of_a_refusal(host, arguments, cause):
    idle(host, ip="10.77.0.1", name="first")
    status, output = outcome(host.freeflow("run", *arguments, "--", "true"))
    assert (status, cause in output) == (RUN_FAILED, True), output
    assert [c["name"] for c in host.status()["containers"]] == ["first"]


def test_ip_says_that_root_is_needed_where_namespaces_are_forbidden(user_host):
    finish(user_host.freeflow("up"))
    # In a user namespace that allows no more of them, and then without its capabilities.
    script = (
        "echo 0 >/proc/sys/user/max_user_namespaces && "
        'exec setpriv --inh-caps=-all --ambient-caps=-all "$@"'
    )
    freeflow = user_host.tree / "bin/freeflow"
    confine = ["unshare", "--map-current-user", "--keep-caps", "sh", "-c", script, "sh"]
    status, output = outcome(user_host.spawn([*confine, freeflow, "run", "--ip=10.77.0.1", "true"]))
    assert (status, "--ip needs root" in output) == (RUN_FAILED, True), output
    assert "PORT_ACTIVE" in finish(user_host.spawn([*confine, freeflow, "run", "ibv_devinfo"]))


def test_status_lists_every_container_in_a_table_and_as_json(host):
    names = [f"n{number:03}" for number in range(70)]  # more than one packet of the protocol
    for name in names:
        idle(host, name=name, tenant="blue")
    assert [c["name"] for c in host.status()["containers"]] == names
    table = finish(host.freeflow("status")).splitlines()
    assert [row.split()[:2] for row in table[-70:]] == [[name, "blue"] for name in names]


def test_up_twice_keeps_the_router_and_down_removes_what_it_made(host):
    finish(host.freeflow("up"))
    router = host.router_pid()
    finish(host.freeflow("up", "--mode", "lowcpu"))
    assert (host.router_pid(), host.status()["hosts"][0]["mode"]) == (router, "lowcpu")
    idle(host)
    (host.folder / "containers/notes").write_text("not FreeFlow's")
    finish(host.freeflow("down"))
    assert [path.name for path in host.folder.rglob("*")] == ["containers", "notes"]
    status, output = outcome(host.freeflow("status"))
    assert (status, "no router runs" in output) == (1, True)


def test_down_cleans_up_after_a_crash(host):
    idle(host)
    os.kill(host.orchestrator_pid(), signal.SIGKILL)
    os.kill(host.router_pid(), signal.SIGKILL)
    wait_until(lambda: outcome(host.freeflow("status"))[0] != 0, "the router to die")
    finish(host.freeflow("down"))
    assert not list(host.folder.iterdir())


def test_up_refuses_what_it_does_not_have(host):
    assert outcome(host.freeflow("up", "--mode", "turbo"))[0] == 2
    status, output = outcome(host.freeflow("up", "--nic", "efa:0"))
    assert (status, "--nic soft" in output) == (1, True)
    assert not host.folder.exists()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--nic rxe:absent", "no SoftRoCE device is named absent"),
        ("--nic mlx5:absent", "no ConnectX device is named absent"),
        ("--nic mlx5:mlx5_0:x", "no NIC is named"),
        ("--traffic-class 1,2", "one value, or three"),
        ("--service-level 16", "not in range"),
        ("--advertise 127.0.0.1", "requires --store"),
        ("--store redis://127.0.0.1", "names no store"),
        ("--store etcd://127.0.0.1 --advertise 192.0.2.1", "needs --token-file"),
        ("--store etcd://127.0.0.1 --token-file absent", "cannot read the token"),
        ("--store etcd://127.0.0.1 --advertise here", "not a host's IPv4 address"),
        ("--name a/b", "bad host name"),
    ],
)
def test_up_names_the_cause_of_a_refusal(host, flags, cause):
    status, output = outcome(host.freeflow("up", *flags.split()))
    assert (status != 0, cause in output) == (True, True), output


def test_up_does_not_pretend_to_change_the_nic_of_a_running_router(host):
    finish(host.freeflow("up", "--nic", "soft"))
    status, output = outcome(host.freeflow("up", "--nic", "rxe:rxe0"))
    assert (status, "run `freeflow down` first" in output) == (1, True)


def test_a_folder_with_a_long_and_odd_path_works(host):
    host.environment["FREEFLOW_DIR"] = str(host.scratch / ("a b'$c" * 20))
    assert "PORT_ACTIVE" in finish(host.start(["ibv_devinfo"]))


def test_doctor_passes_a_sound_host_and_gives_the_fix_for_an_unsound_one(host):
    assert json.loads(finish(host.freeflow("doctor", "--json")))["ok"]
    limited = ["prlimit", "--fsize=1000000", host.tree / "bin/freeflow"]
    status, output = outcome(host.spawn([*limited, "doctor"]))
    assert (status, "ulimit -f unlimited" in output) == (1, True)


def test_the_library_needs_only_glibc_and_exports_only_what_it_must(host):
    library = host.tree / "lib/libffl.so"
    dynamic = subprocess.check_output(["readelf", "-d", library], text=True)
    needed = {line.split("[")[1] for line in dynamic.splitlines() if "NEEDED" in line}
    assert needed <= {"libc.so.6]", "libdl.so.2]", "libpthread.so.0]", "ld-linux-x86-64.so.2]"}
    versions = subprocess.check_output(["readelf", "-V", library], text=True)
    assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", versions))) == 25

    def symbols(path):
        listing = subprocess.check_output(["nm", "-Dg", "--defined-only", path], text=True)
        return {line.split()[-1].split("@")[0] for line in listing.splitlines()}

    libc = subprocess.check_output(["cc", "-print-file-name=libc.so.6"], text=True).strip()
    own = {"ibv_malloc", "ibv_free", "verbs_set_ops"}
    own |= {"__asan_default_options", "__tsan_default_suppressions"}
    assert symbols(library) - symbols(libc) == own


def test_the_library_holds_nothing_until_a_device_is_opened(host):
    script = "ls /proc/self/fd; grep -e SigCgt -e Threads /proc/self/status"
    assert finish(host.start(["sh", "-c", script])) == finish(host.spawn(["sh", "-c", script]))
