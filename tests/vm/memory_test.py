"""The NIC reaches a guest's registered pages whatever the guest does, and no others."""

import os
import signal
from contextlib import contextmanager

import pytest

from tests.system.idle import outcome
from tests.system.marks import ON_SOFT, slow, soft_only
from tests.system.peers import PEER, introduce
from tests.vm.guests import answer, await_all_freed, begin, holdings, new_address, tell
from tools.harness.host import finish, wait_until

pytestmark = slow

# It takes so many MiB, and says how many of its bytes have changed after a line of input.
HOG = """
import sys
taken = [bytearray(b"-") * 2**20 for _ in range(int(sys.argv[1]))]
print("taken", flush=True)
input()
print(sum(2**20 - part.count(b"-") for part in taken))
"""
# It leaves every other page of so many MiB free.
FRAGMENTER = """
import mmap, sys
pages = mmap.mmap(-1, int(sys.argv[1]) << 20, mmap.MAP_PRIVATE | mmap.MAP_POPULATE)
for offset in range(0, len(pages), 8192):
    pages.madvise(mmap.MADV_DONTNEED, offset, 4096)
print("taken", flush=True)
input()
"""


def python_in(guest, program, mebibytes):
    process = guest.spawn(["python3", "-c", program, mebibytes])
    assert process.stdout.readline() == "taken\n"
    return process


def free_mebibytes(guest):
    return int(guest.run("awk", "/MemAvailable/ {print $2}", "/proc/meminfo")) // 1024


@contextmanager
def scattered_pages(guest, mebibytes):
    settings = "/sys/kernel/mm/transparent_hugepage"
    guest.run("sh", "-c", f"cd {settings}; echo never >enabled; echo deny >shmem_enabled")
    fragmenter = python_in(guest, FRAGMENTER, mebibytes)
    yield
    finish(fragmenter, text="\n")
    guest.run("sh", "-c", f"cd {settings}; echo always >enabled; echo never >shmem_enabled")


def connect(host, in_guest, mebibytes):
    ends = [in_guest, host.start([PEER, "obey", mebibytes], ip=new_address())]
    introduce(ends)
    return ends


def check_both_ways(inside, outside, seed):
    steps = [(outside, "fill", seed), (outside, "write"), (inside, "check", seed)]
    steps += [(inside, "fill", seed + 1), (inside, "write"), (outside, "check", seed + 1)]
    assert [tell(*step) for step in steps] == [0] * 6


@soft_only
def test_a_scattered_gibibyte_stays_right_while_the_guest_compacts_swaps_and_forks(host, guest):
    swap = "fallocate -l 900M swap && chmod 600 swap && mkswap swap && swapon swap"
    guest.run("sh", "-c", f"cd /var/tmp && {swap}")
    with scattered_pages(guest, free_mebibytes(guest) - 300):
        as_root = guest.spawn([guest.freeflow, "run", "--", PEER, "obey", 1024])
        inside, outside = connect(host, as_root, 1024)
        assert tell(inside, "runs") > 100_000
    check_both_ways(inside, outside, 1)
    assert [tell(inside, "page-out"), tell(inside, "fork")] == [0, 0]
    begin(outside, "write")
    guest.run("sh", "-c", "echo 1 >/proc/sys/vm/compact_memory")
    hog = python_in(guest, HOG, free_mebibytes(guest) + 100)
    assert answer(outside) == 0
    check_both_ways(inside, outside, 3)
    assert finish(hog, text="\n") == "0\n"
    counts = dict(line.split() for line in guest.run("cat", "/proc/vmstat").splitlines())
    assert min(int(counts[name]) for name in ["pswpout", "pgmigrate_success"]) > 1000
    finish(inside)
    guest.run("swapoff", "-a")


@pytest.mark.skipif(ON_SOFT, reason="it runs on the model ConnectX")
def test_a_verbs_device_takes_a_gibibyte_on_huge_pages_and_otherwise_names_its_limit(host, guest):
    inside, outside = connect(host, guest.start([PEER, "obey", 1024]), 1024)
    check_both_ways(inside, outside, 1)
    finish(inside)
    with scattered_pages(guest, free_mebibytes(guest) - 300):
        status, output = outcome(guest.start([PEER, "obey", 256]))
    assert (status != 0, "9,216 runs of pages" in output) == (True, True), output


@contextmanager
def flooded_behind_a_stalled_proxy(host, guest):
    """The router goes on writing to a program's region, since it hears nothing of the guest."""
    process, pid = guest.with_pid(guest.with_nic([PEER, "obey", 128]))
    _, outside = connect(host, process, 128)
    assert tell(outside, "fill", 1) == 0
    begin(outside, "flood")
    proxy = guest.child("freeflow-proxy")
    os.kill(proxy, signal.SIGSTOP)
    try:
        yield pid
        assert holdings(host)["qps"] == 2
    finally:
        os.kill(proxy, signal.SIGCONT)
    assert answer(outside) != 0
    await_all_freed(host)


def agent_by_id(guest):
    return [guest.agent_pid]


def keeper_by_id(guest):
    return guest.run("pgrep", "--parent", guest.agent_pid).split()


def agent_by_group_or_name(guest):
    """What `systemctl kill`, a shell's `kill %1` and `pkill` would choose."""
    guest.stop_agent()
    guest.run("mount", "-t", "cgroup2", "none", "/sys/fs/cgroup")
    guest.run("mkdir", "/sys/fs/cgroup/agent")
    members = "/sys/fs/cgroup/agent/cgroup.procs"
    guest.start_agent(["setsid", "sh", "-c", 'echo $$ >"$0"; exec "$@"', members])
    searches = [["cat", members], ["pgrep", "--pgroup", guest.agent_pid], ["pgrep", "freeflow"]]
    searches += [["pgrep", "--full", "freeflow agent"]]
    return {pid for search in searches for pid in guest.run(*search).split()}


@pytest.mark.parametrize("choose", [None, agent_by_id, keeper_by_id, agent_by_group_or_name])
def test_pages_are_not_reused_before_the_router_has_let_go(host, guest, choose):
    victims = choose(guest) if choose else []
    before = free_mebibytes(guest)
    with flooded_behind_a_stalled_proxy(host, guest) as program:
        guest.run("kill", "-KILL", *victims, program)
        wait_until(lambda: "gone" in guest.run("sh", "-c", f"kill -0 {program} || echo gone"), "it")
        hog = python_in(guest, HOG, free_mebibytes(guest) - 60)
        written = host.container("guest")["receive_bytes"]
        wait_until(
            lambda: host.container("guest")["receive_bytes"] > written + (128 << 20), "writes"
        )
        assert finish(hog, text="\n") == "0\n"
    wait_until(lambda: free_mebibytes(guest) > before - 64, "the pages to be unpinned")
    if victims:
        guest.start_agent()


def test_a_reboot_waits_until_the_router_has_let_go(host, guest):
    with flooded_behind_a_stalled_proxy(host, guest):
        guest.spawn(["sh", "-c", "echo b >/proc/sysrq-trigger"])
        wait_until(lambda: guest.ask_qemu("query-status")["status"] == "shutdown", "the pause")
    guest.await_boot()
    check_both_ways(*connect(host, guest.start([PEER, "obey", 8]), 8), 1)


def test_the_router_frees_all_when_qemu_is_killed(host, guest):
    _, outside = connect(host, guest.start([PEER, "obey", 8]), 8)
    begin(outside, "flood")
    os.kill(guest.child("qemu"), signal.SIGKILL)
    assert (guest.supervisor.wait(60), answer(outside) != 0) == (128 + signal.SIGKILL, True)
    wait_until(lambda: host.container("guest") is None, "the container to end")
