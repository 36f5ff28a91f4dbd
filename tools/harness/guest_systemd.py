"""Starts systemd as process 1 of a namespace. It deletes units, so run it only in a guest."""

from collections.abc import Callable

from tools.harness.host import wait_until

# Of the services that start a machine, only the journal runs.
_BOOT = """
rm -rf /etc/systemd/system/* /lib/systemd/system/*.wants /lib/systemd/system-generators
mount -t tmpfs none /run
mkdir -p /var/lib/containers
mount -t tmpfs none /var/lib/containers
mount -t cgroup2 none /sys/fs/cgroup
mount --make-rshared /
exec env -i container=test /lib/systemd/systemd --unit=systemd-journald.service
"""
COMMAND = ["unshare", "--mount", "--pid", "--kill-child", "--mount-proc", "sh", "-ec", _BOOT]


def await_prefix(pid: int, read_file: Callable[[str], str]) -> list[str]:
    """What runs a command beside the systemd that process `pid`, of `COMMAND`, starts."""
    children = f"/proc/{pid}/task/{pid}/children"
    wait_until(lambda: read_file(children), "process 1")
    return ["nsenter", f"--target={int(read_file(children))}", "--pid", "--mount"]
