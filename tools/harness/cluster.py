"""Hosts in network namespaces, with three members of etcd. All of it uses TLS."""

from __future__ import annotations

import secrets
import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path

from tools.harness.etcd import Etcd
from tools.harness.host import Host, finish, wait_until
from tools.harness.network import Namespace, Switch

STORE_ADDRESSES = ["192.0.2.101", "192.0.2.102", "192.0.2.103"]


class ClusterHost(Host):
    def __init__(self, tree: Path, address: str, namespace: Namespace) -> None:
        super().__init__(tree, prefix=namespace.prefix)
        self.address = address
        self.namespace = namespace


class Cluster:
    """Use it in a `with` block. The hosts are 192.0.2.1, 192.0.2.2 and so on."""

    def __init__(self, tree: Path, hosts: int = 2) -> None:
        self.hosts: list[ClusterHost] = []
        self._tree = tree.absolute()
        with ExitStack() as stack:
            self._stack = stack
            folder = Path(tempfile.mkdtemp(prefix="freeflow-", dir="/tmp"))
            stack.callback(shutil.rmtree, folder)
            self.token = folder / "token"
            self.token.write_text(secrets.token_hex(32))
            self.switch = Switch(STORE_ADDRESSES)
            stack.callback(self.switch.close)
            certify = ["etcd-certs", "--token-file", self.token, "--out", folder, *STORE_ADDRESSES]
            self._tls_flags = self.switch.run([self._tree / "bin/freeflow", *certify]).split()
            self.etcd = Etcd(self.switch, STORE_ADDRESSES, folder)
            stack.callback(self.etcd.kill)
            self.start_etcd()
            for _ in range(hosts):
                self.join(self.add_host())
            self.wait_for_links()
            self._stack = stack.pop_all()

    def __enter__(self) -> Cluster:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def start_etcd(self, *flags: str) -> None:
        self.etcd.start([*self._tls_flags, *flags])

    def add_host(self) -> ClusterHost:
        address = f"192.0.2.{len(self.hosts) + 1}"
        host = ClusterHost(self._tree, address, self.switch.plug(address))
        self.hosts.append(host)
        self._stack.enter_context(host)
        return host

    def join(self, host: ClusterHost, *flags: str) -> None:
        finish(host.freeflow("up", "--store", self.etcd.url, "--token-file", self.token, *flags))

    def wait_for_links(self) -> None:
        def links(host: Host) -> int:
            return sum(peer["linked"] for peer in host.status()["hosts"][0]["peers"])

        wait_until(lambda: all(links(h) == len(self.hosts) - 1 for h in self.hosts), "the links")
