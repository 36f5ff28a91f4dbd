"""Follows docs/kubernetes.md from top to bottom. Only REGISTRY and IMAGE are replaced."""

import os
import subprocess
from pathlib import Path

from tests.kubernetes.deployment import PROGRAM, SYSTEM, TREE
from tests.system.examples import read_examples
from tests.system.idle import outcome
from tools.harness.host import finish, wait_until
from tools.harness.kubernetes import images
from tools.harness.kubernetes.layer import Image

TAG = "localhost/freeflow:0.1.0"
PACKAGING = Path("tools/packaging").absolute()
# The steps of tools/package after its build, which Bazel has done for this test.
PACKAGE = f"""#!/bin/sh -e
test "$1 $2" = "--kubernetes --out"
{PACKAGING}/assemble {TREE} "$3"
{PACKAGING}/add-kubernetes {PROGRAM} "$3"
"""
BASE = """
mmdebstrap --quiet --variant=minbase bookworm | podman import - docker.io/library/debian:12-slim
"""


def build_image(folder, block):
    """Outside the sandbox, since the build installs Debian's packages."""
    (folder / "tools").mkdir()
    (folder / "tools/package").touch(0o755)
    (folder / "tools/package").write_text(PACKAGE)
    storage = (
        f'[storage]\ndriver = "vfs"\ngraphroot = "{folder}/images"\nrunroot = "{folder}/run"\n'
    )
    (folder / "storage.conf").write_text(storage)
    variables = {"CONTAINERS_STORAGE_CONF": f"{folder}/storage.conf", "BUILDAH_ISOLATION": "chroot"}
    script = f"{BASE}\n{block}podman save --output image.tar {TAG}"
    command = ["unshare", "--mount", "bash", "-o", "pipefail", "-ec", script]
    subprocess.run(command, cwd=folder, env={"PATH": os.environ["PATH"], **variables}, check=True)
    return Image(TAG, folder / "image.tar")


def test_the_manuals_examples_work_as_printed(bare_cluster):
    cluster, scratch = bare_cluster, bare_cluster.sandbox.scratch
    examples = read_examples("docs/kubernetes.md", REGISTRY="localhost", IMAGE=images.RDMA_TAG)

    def type_in(block):
        return finish(cluster.sandbox.spawn(["bash", "-ec", block]))

    build, install = examples.pop("Installing")
    image = build_image(scratch, build)
    for node in cluster.nodes.values():
        node.load(image)
    status = type_in(install)
    assert all(name in status for name in cluster.nodes)

    pods, commands = examples.pop("Asking for a NIC")
    (scratch / "pods.yaml").write_text(pods)
    output = type_in(commands)
    assert "rdma-ping-2:" in output and cluster.status_of("server")["podIP"] in output

    namespaces, policy, upgrade = examples.pop("Tenants and the operator's policy")
    (scratch / "policy.yaml").write_text(policy)
    type_in(namespaces + upgrade)
    wait_until(lambda: "100Gbit" in finish(cluster.freeflow("export")), "the policy")

    friends, commands = examples.pop("NetworkPolicies")
    (scratch / "friends.yaml").write_text(friends)
    assert "default/friends isolates the destination" in type_in(commands)
    assert not cluster.reaches("client", "store")
    cluster.kubectl("label", "pod/client", "role=friend")
    wait_until(lambda: cluster.reaches("client", "store"), "the label")

    [binding] = examples.pop("Metrics")
    type_in(binding)
    account = "--as=system:serviceaccount:monitoring:prometheus"
    assert cluster.sandbox.succeeds("kubectl", "auth", "can-i", "get", "/metrics", account)

    upgrade, uninstall = examples.pop("Upgrading and removing")
    endless = cluster.spawn("client", "timeout", 300, "rping", "-c", "-V", "-a", "store")
    wait_until(lambda: cluster.container("client")["requests"] > 1000, "the transfer")
    type_in(upgrade)
    cluster.await_agents()
    assert endless.poll() is None
    type_in(uninstall)
    assert outcome(endless)[0] != 124
    wait_until(lambda: "freeflow" not in cluster.kubectl("get", "pods", SYSTEM), "the pods to go")
    assert not examples
