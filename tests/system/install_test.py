"""An installed tree, moved elsewhere and used by an ordinary user."""

import shutil
from pathlib import Path

import pytest

from tools.harness import perftest
from tools.harness.host import finish

EXAMPLE = """
#include <freeflow/ibv_malloc.h>
#include <infiniband/verbs.h>
int main(void) {
  struct ibv_pd *pd = ibv_alloc_pd(ibv_open_device(ibv_get_device_list(0)[0]));
  return !ibv_reg_mr(pd, ibv_malloc(4096), 4096, IBV_ACCESS_LOCAL_WRITE);
}
"""


@pytest.fixture
def moved(user_host):
    user_host.tree = Path(shutil.copytree(user_host.tree, user_host.scratch / "some where/else"))
    user_host.environment = {"PATH": "/usr/bin:/bin", "FREEFLOW_DIR": str(user_host.folder)}
    return user_host


@pytest.mark.parametrize("own_ip", [True, False], ids=["own-ip", "host-network"])
def test_stock_programs_run(moved, own_ip):
    assert "1000 iters" in moved.run_pair(["ibv_rc_pingpong", "-g", "1", "-c"], own_ip=own_ip)[1]
    for verb in ["send", "write", "read"]:
        for kind in ["lat", "bw"]:
            assert perftest.rows(moved.run_pair([f"ib_{verb}_{kind}"], own_ip=own_ip)[1])


def test_nothing_outside_the_tree_and_the_system_is_loaded(moved):
    maps = finish(moved.start(["cat", "/proc/self/maps"], ip="10.77.0.1"))
    maps += Path(f"/proc/{moved.router_pid()}/maps").read_text()
    files = {line[line.index("/") :] for line in maps.splitlines() if "/" in line}
    ours = {name for name in files if not name.startswith(("/usr/", "/lib", "/tmp/tsan."))}
    assert ours == {str(moved.tree / "lib/libffl.so"), str(moved.tree / "bin/ffr")}


def test_a_container_gains_no_privilege(moved):
    script = "id -u; grep CapEff /proc/self/status"
    inside = finish(moved.start(["sh", "-c", script], ip="10.77.0.1"))
    assert inside == finish(moved.spawn(["sh", "-c", script]))


def test_a_c_program_builds_against_the_header_and_runs(moved):
    (moved.scratch / "example.c").write_text(EXAMPLE)
    flags = [f"-I{moved.tree}/include", f"-L{moved.tree}/lib", "-lffl", "-libverbs"]
    finish(moved.spawn(["cc", "-Wall", "-Werror", "example.c", *flags]))
    assert finish(moved.start(["./a.out"])) == ""
