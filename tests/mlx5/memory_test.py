"""Memory that only a card sees: dma-bufs, and the size of pinned pages."""

from pathlib import Path

import pytest

from tests.system.idle import outcome
from tools.harness.host import finish, wait_until

# Loads libibverbs as NCCL does, and registers 8 MiB of each kind. It then follows its input.
PROGRAM = r"""
import ctypes as c, mmap, os, re, sys
verbs = c.CDLL("libibverbs.so.1", mode=os.RTLD_LOCAL, use_errno=True)
for name in ["open_device", "alloc_pd", "reg_mr", "reg_dmabuf_mr"]:
    getattr(verbs, "ibv_" + name).restype = c.c_void_p
verbs.ibv_get_device_list.restype = c.POINTER(c.c_void_p)
context = verbs.ibv_open_device(c.c_void_p(verbs.ibv_get_device_list(None)[0]))
pd, size = c.c_void_p(verbs.ibv_alloc_pd(c.c_void_p(context))), c.c_size_t(8 << 20)
for line in sys.stdin:
    if line == "dma-buf\n":
        fd = os.memfd_create("dma-buf")
        os.ftruncate(fd, size.value)
        region = verbs.ibv_reg_dmabuf_mr(pd, c.c_uint64(0), size, c.c_uint64(1 << 40), fd, 1)
        os.close(fd)
        print(0 if region else c.get_errno(), flush=True)
    elif line == "private\n":
        pages = mmap.mmap(-1, size.value, flags=mmap.MAP_PRIVATE)
        pages.write(b"x" * size.value)
        assert verbs.ibv_reg_mr(pd, c.byref(c.c_char.from_buffer(pages)), size, 1)
        assert pages[:] == b"x" * size.value
        totals = open("/proc/self/smaps_rollup").read()
        print(re.search(r"ShmemPmdMapped: +(\d+)", totals)[1], flush=True)
    else:
        print(verbs.ibv_dereg_mr(c.c_void_p(region)), flush=True)
"""


def ask(program, line):
    print(line, file=program.stdin, flush=True)
    while not (answer := program.stdout.readline().strip()).isdigit():
        assert answer
    return int(answer)


@pytest.fixture
def program(host):
    host.machine.add_card()
    finish(host.freeflow("up", "--nic=mlx5"))
    return host.start(["/usr/bin/python3", "-c", PROGRAM], name="gpu")


def test_a_dma_buf_counts_against_the_quota_and_keeps_no_descriptor_in_the_router(host, program):
    host.apply("tenants: [{name: default, quota: {memory: 12MiB}}]")
    assert [ask(program, line) for line in ["dma-buf", "free", "dma-buf"]] == [0, 0, 0]
    assert ask(program, "dma-buf") == 12  # ENOMEM
    descriptors = Path(f"/proc/{host.router_pid()}/fd")
    wait_until(lambda: "dma-buf" not in host.run("ls", "-l", descriptors), "the descriptors")


def test_a_dma_buf_outlasts_a_restart_and_refuses_one_onto_the_soft_nic(host, program):
    assert ask(program, "dma-buf") == 0
    finish(host.freeflow("restart"))
    status, output = outcome(host.freeflow("restart", "--nic=soft"))
    assert (status, "registers no dma-buf" in output) == (1, True), output
    assert host.container("gpu")["registered_bytes"] == 8 << 20
    assert ask(program, "free") == 0


def test_moved_memory_is_pinned_on_huge_pages(program):
    assert ask(program, "private") >= 4 << 10
