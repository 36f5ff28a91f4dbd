"""The Debian package, the tarball, and what they hold for people."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from tools.harness import perftest
from tools.harness.host import Host

TREE = Path("tools/installed")


def output_of(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    return done.stdout


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    out = tmp_path_factory.mktemp("packages")
    subprocess.run(["tools/packaging/assemble", TREE, out], check=True)
    return {suffix: next(out.glob(f"*.{suffix}")) for suffix in ["deb", "gz"]}


@pytest.fixture(scope="module")
def usr(packages, tmp_path_factory):
    root = tmp_path_factory.mktemp("root")
    output_of("dpkg-deb", "--extract", packages["deb"], root)
    return root / "usr"


def test_the_tarball_runs_perftest_wherever_it_is_unpacked(packages, tmp_path):
    output_of("tar", "-C", tmp_path, "-xf", packages["gz"])
    with Host(next(tmp_path.iterdir()), unprivileged=True) as host:
        assert perftest.rows(host.run_pair(["ib_write_bw"])[1])


# On layers of its own over this machine's folders, which end with it. A character device
# there marks a file that has been removed.
INSTALL_AND_PURGE = """
mount -t tmpfs none "$2"; mount -t tmpfs none /run
for folder in etc usr var; do
  mkdir "$2/$folder" "$2/$folder.work"
  layers="lowerdir=/$folder,upperdir=$2/$folder,workdir=$2/$folder.work"
  mount -t overlay none -o "$layers" "/$folder"
done
cd /
dpkg --no-triggers --install "$1" >/dev/null
id -un freeflow
# At any width but 80, man leaves no formatted page in its cache.
MANWIDTH=100 systemd-analyze verify /lib/systemd/system/freeflow*.service
freeflow run --ip 10.0.0.1 -- ibv_devices | grep -o rxe_ff0
echo 'tenants: []' | freeflow apply -f - >/dev/null
freeflow down
echo '{}' | CNI_COMMAND=VERSION /usr/lib/cni/freeflow | grep -o supportedVersions
dpkg --no-triggers --remove freeflow >/dev/null
ls /var/lib/freeflow/state.db
dpkg --no-triggers --purge freeflow >/dev/null
find "$2" /run -path '*freeflow*' -mindepth 2 ! -type c -printf '%P\\n' | grep freeflow ||
  echo nothing is left
"""


@pytest.mark.skipif(os.geteuid() != 0, reason="installing a package needs root")
def test_the_package_installs_runs_keeps_the_policy_when_removed_and_purges(packages, tmp_path):
    script = ["unshare", "--mount", "--net", "sh", "-ec", INSTALL_AND_PURGE, "sh"]
    said = output_of(
        *script, packages["deb"], tmp_path, env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}
    )
    assert said.splitlines() == [
        *["freeflow", "rxe_ff0", "The router is down.", "supportedVersions"],
        *["/var/lib/freeflow/state.db", "nothing is left"],
    ]


def test_the_manual_pages_have_every_command_and_flag_and_no_fault(usr):
    def page(name):
        environment = {"PATH": "/usr/bin", "MANWIDTH": "200", "LC_ALL": "C"}
        return output_of("man", "--warnings", "-M", usr / "share/man", name, env=environment)

    def flags(*command):
        return set(re.findall(r"--[a-z-]+", output_of(*command, "--help"))) - {"--help"}

    text = page("freeflow")
    commands = output_of(usr / "bin/freeflow", "complete", "").split()
    assert {"run", "up", "config", "sim"} <= set(commands)
    for command in commands:
        assert f"freeflow {command}\n" in text
        assert all(flag in text for flag in flags(usr / "bin/freeflow", command))
    daemons = page("ffo")
    assert all(
        flag in daemons for flag in flags(usr / "bin/ffr") - flags(usr / "bin/freeflow", "up")
    )


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("st", "status"),
        ("sim ", "run"),
        ("run --ten", "--tenant"),
        ("up --mode ", "adaptive fastpath lowcpu"),
        ("run --name status --i", "--ip"),
        ("apply -f ", ""),
        ("run -- ls --t", ""),
    ],
)
def test_bash_completes_commands_flags_and_choices(usr, line, expected):
    script = (
        '. "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _freeflow "$1"; echo "${COMPREPLY[*]}"'
    )
    completion = usr / "share/bash-completion/completions/freeflow"
    said = output_of("bash", "-c", script, completion, usr / "bin/freeflow", *line.split(" "))
    assert said.strip() == expected
