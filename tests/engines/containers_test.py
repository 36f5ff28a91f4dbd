"""Stock programs in the containers of Podman, containerd and runc."""

import json
import os
import signal
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.engines import images, podman
from tests.engines.podman import PODMAN, SERVER, network, pid_of, run_pair, start
from tests.system.everyday_tools import check_everyday_tools
from tests.system.idle import outcome
from tools.harness import perftest
from tools.harness.host import STOCK_PORT, finish, wait_until


@pytest.fixture(scope="module")
def root(module_machine):
    return images.with_middleware(module_machine.scratch / "root")


@pytest.fixture(scope="module", autouse=True)
def podman_is_set_up(module_machine, root):
    machine = module_machine
    podman.set_up(machine, root, machine.folder)
    machine.write("/run/networks/plain.conflist", network("plain", 1))
    machine.write("/run/cdi/freeflow.json", machine.config("cdi", "--tenant=red"))
    yield
    machine.run(*PODMAN, "rm", "--all", "--force", "--time=0")


def check_stock_programs(machine, *programs, **options):
    def has_port():
        return podman.server_has_port(machine, STOCK_PORT)

    def has_listener():
        return (machine.container("server") or {}).get("cm_listeners")

    before = machine.status()["hosts"][0]["bytes"]
    for program in programs:
        assert perftest.rows(run_pair(machine, [program], [program, SERVER], has_port, **options))
    rping = ["rping", "-a", SERVER, "-C", 20, "-V"]
    output = run_pair(machine, [*rping, "-s"], [*rping, "-c", "-v"], has_listener, **options)
    assert output.count("ping data") == 20
    assert machine.status()["hosts"][0]["bytes"] - before >= 65536 * 5000


def test_two_containers_with_no_privilege_run_perftest_and_rping_over_a_cni_network(machine):
    check_stock_programs(machine, "ib_write_bw", "ib_send_lat")


@pytest.mark.parametrize("size", [8, 1 << 20])
def test_stock_ucx_perftest_runs_with_no_variable(machine, size):
    podman.check_ucx_perftest(machine, size, 1000)


def test_the_usual_tools_see_the_device(machine):
    def run(script):
        return finish(start(machine, "c", ["bash", "-ec", script], "--network=rdma"))

    check_everyday_tools(run)
    boot_id = "/proc/sys/kernel/random/boot_id"
    assert len({run(f"cat {boot_id}"), run(f"cat {boot_id}"), Path(boot_id).read_text()}) == 3


def test_a_file_on_the_overlay_root_is_served_by_rdma_read(machine):
    podman.check_file_on_overlay_root(machine)


def test_the_helper_for_sysv_segments_has_two_capabilities_and_ends_with_its_container(machine):
    def helpers():
        found = []
        for status in Path("/proc").glob("[0-9]*/status"):
            with suppress(OSError):
                if os.readlink(status.with_name("ns") / "ipc") == namespace:
                    found += [status.read_text()]
        return [text for text in found if text.startswith("Name:\tfreeflow-sysv")]

    container = start(machine, "c", ["cat"], "--network=rdma")
    wait_until(lambda: pid_of(machine, "c"), "the container")
    namespace = os.readlink(f"/proc/{pid_of(machine, 'c')}/ns/ipc")
    wait_until(helpers, "the helper")
    ipc_owner, checkpoint_restore = 1 << 15, 1 << 40
    assert f"CapPrm:\t{ipc_owner | checkpoint_restore:016x}" in helpers()[0]
    finish(container, text="")
    wait_until(lambda: not helpers(), "the helper to end")


@pytest.mark.parametrize(
    "release", ["bullseye", "trixie", *os.environ.get("OTHER_IMAGES", "").split()]
)
def test_an_image_of_another_glibc_and_rdma_core(machine, release):
    image = images.of_release(release, machine.scratch / release)
    assert "has what RDMA" in outcome(machine.freeflow("doctor", "--image", image))[1]
    check_stock_programs(machine, "ib_write_bw", image=("--rootfs", image))


def test_a_program_that_clears_its_environment_has_the_nic_and_cannot_change_it(machine):
    script = """grep CapEff /proc/self/status; env -i /usr/bin/ibv_devinfo -v
        for file in /etc/ld.so.preload /dev/freeflow/libffl.so /dev/freeflow/nic/x; do
          (echo >$file) 2>&1 | grep -c Read-only
        done"""
    flags = [f"--network=rdma:ip={SERVER}", "--user=0", "--read-only=false"]
    output = finish(start(machine, "c", ["sh", "-c", script], *flags))
    assert "CapEff:\t0000000000000000" in output and f"::ffff:{SERVER}, RoCE v2" in output
    assert output.split()[-3:] == ["1"] * 3


def test_the_hook_leaves_a_container_of_another_network_alone(machine):
    neighbour = start(machine, "neighbour", ["cat"], "--network=rdma")
    wait_until(lambda: machine.container("neighbour"), "the neighbour")
    assert "libffl" not in finish(
        start(machine, "c", ["cat", "/proc/self/maps"], "--network=plain")
    )
    finish(neighbour, text="")


def test_a_cdi_device_gives_the_networks_nic_or_one_of_a_tenant(machine):
    def device(name, network):
        flags = [f"--network={network}", f"--device=freeflow/nic={name}"]
        flags.append("--annotation=freeflow.name=named")
        return start(machine, "c", ["sh", "-c", "ibv_devinfo -l; cat"], *flags, hooks=())

    for name, on, expected in [("cni", "rdma", "blue/c"), ("red", "plain", "red/named")]:
        container = device(name, on)
        wait_until(lambda: machine.status()["containers"], "the container")
        assert ["{tenant}/{name}".format(**c) for c in machine.status()["containers"]] == [expected]
        assert "rxe_ff0" in finish(container, text="")
    assert "add the plugin `freeflow` to that network" in outcome(device("cni", "plain"))[1]


def test_a_container_keeps_its_nic_while_daemons_crash_restart_and_stop(machine):
    script = "while read -r _; do ibv_devinfo | grep -c PORT_ACTIVE; done"
    container = start(machine, "kept", ["sh", "-c", script], f"--network=rdma:ip={SERVER}")

    def kill(pid):
        os.kill(pid, signal.SIGKILL)
        wait_until(lambda: not Path(f"/proc/{pid}/fd/0").exists(), "its end")

    for fault in [
        lambda: wait_until(lambda: pid_of(machine, "kept"), "the container"),
        lambda: kill(machine.router_pid()),
        lambda: kill(machine.orchestrator_pid()),
        lambda: finish(machine.daemons.freeflow("restart")),
        lambda: finish(machine.daemons.freeflow("down")),
    ]:
        fault()
        machine.up()
        container.stdin.write("\n")
        container.stdin.flush()
        assert container.stdout.readline() == "1\n"
        taken = outcome(machine.start(["true"], tenant="blue", name="kept"))
        assert "has a container named kept" in taken[1]
    finish(container, text="")


def test_doctor_names_an_image_that_lacks_the_rxe_provider(machine):
    bare = images.from_this_machine(machine.scratch / "bare", with_provider=False)
    status, output = outcome(machine.freeflow("doctor", "--image", bare))
    assert (status, f"{bare} lacks the rxe provider" in output) == (1, True)
    flags = ["--network=rdma", "--annotation=io.kubernetes.cri.image-name=bare:1"]
    container = start(machine, "c", ["cat"], *flags, image=("--rootfs", bare))
    wait_until(machine.findings, "the finding")
    assert machine.findings()[0].startswith('c of tenant blue: its image "bare:1" lacks the rxe')
    finish(container, text="")
    (bare / "usr/lib/librxe-rdmav17.so").touch()
    assert "has an rdma-core before 25" in outcome(machine.freeflow("doctor", "--image", bare))[1]


def test_an_image_keeps_its_own_preloads_and_its_links_lead_nowhere_outside(machine):
    image = images.from_this_machine(machine.scratch / "preloading")
    listed = image / "etc/ld.so.preload"
    options = {"image": ("--rootfs", image)}
    listed.write_text("/usr/lib/x86_64-linux-gnu/libgcc_s.so.1\n")
    maps = finish(start(machine, "c", ["cat", "/proc/self/maps"], "--network=rdma", **options))
    assert "libffl.so" in maps and "libgcc_s" in maps

    secret = machine.scratch / "secret"
    secret.write_text("of the host")
    for make in [lambda: listed.symlink_to(secret), lambda: os.mkfifo(listed)]:
        listed.unlink()
        make()
        command = ["cat", "/etc/ld.so.preload"]
        output = finish(start(machine, "c", command, "--network=rdma", **options))
        assert (output, secret.read_text()) == ("/dev/freeflow/libffl.so\n", "of the host")


def test_the_programs_of_an_image_that_cannot_load_the_library_still_run(machine):
    image = images.from_this_machine(machine.scratch / "odd")
    [libc] = image.rglob("libc.so.6")
    libc.rename(image / libc.name)
    flags = ["--network=rdma", "--env=LD_LIBRARY_PATH=/"]
    container = start(
        machine, "c", ["cat", "/proc/self/maps", "-"], *flags, image=("--rootfs", image)
    )
    wait_until(machine.findings, "the finding")
    assert "has no glibc of version 2.25 or later" in machine.findings()[0]
    assert "libffl" not in finish(container, text="")


def test_a_container_in_a_user_namespace_gets_the_address_that_comes_after_the_hook(machine):
    script = "read -r _; ibv_devinfo -v"
    flags = ["--network=plain:ip=10.89.1.7", "--device=freeflow/nic=red"]
    flags += ["--uidmap=0:200000:5000", "--annotation=freeflow.name=late"]
    container = start(machine, "c", ["sh", "-c", script], *flags, hooks=())
    wait_until(
        lambda: container.poll() is not None
        or (machine.container("late") or {}).get("address") == "10.89.1.7",
        "the address",
    )
    assert "::ffff:10.89.1.7, RoCE v2" in finish(container, text="\n")


@contextmanager
def containerd(machine):
    machine.write(
        "/run/containerd.toml",
        "version = 2\n"
        'disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]\n',
    )
    daemon = machine.spawn(["containerd", "--config=/run/containerd.toml", "--log-level=error"])
    wait_until(lambda: outcome(machine.spawn(["ctr", "version"]))[0] == 0, "containerd")
    yield
    daemon.terminate()
    daemon.communicate()


def test_containerd_runs_the_hook_of_its_base_spec_in_a_pods_network(machine, root):
    pod = start(machine, "pod", ["cat"], f"--network=rdma:ip={SERVER}", hooks=())
    wait_until(lambda: pid_of(machine, "pod"), "the pod")
    with containerd(machine):
        spec = json.loads(machine.config("runtime-spec", text=machine.run("ctr", "oci", "spec")))
        spec["root"] = {"path": str(root), "readonly": True}
        spec["process"]["args"] = ["/usr/bin/ibv_devinfo", "-v"]
        namespaces = {entry["type"]: entry for entry in spec["linux"]["namespaces"]}
        namespaces["network"]["path"] = f"/proc/{pid_of(machine, 'pod')}/ns/net"
        spec["linux"]["cgroupsPath"] = f"/freeflow-test-{os.getpid()}"
        machine.write("/run/spec.json", json.dumps(spec))
        output = machine.run("ctr", "run", "--rm", "--config=/run/spec.json", "c")
    assert f"::ffff:{SERVER}, RoCE v2" in output
    finish(pod, text="")
