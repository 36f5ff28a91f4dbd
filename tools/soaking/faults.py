"""The cluster, its transfers, and each thing that is done to them."""

from __future__ import annotations

import json
import os
import random
import signal
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from tools.harness.cluster import Cluster, ClusterHost
from tools.harness.host import RunError, finish, wait_until
from tools.soaking.footprint import Footprint
from tools.soaking.transfer import Transfer

TRANSFERS = 3
TENANTS = ["blue", "red"]


def kill(pid: int) -> None:
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not os.path.lexists(f"/proc/{pid}/fd/0"), f"process {pid} to end")


class Soak:
    """The daemons of the first host are never replaced, so whatever they leak adds up."""

    def __init__(self, cluster: Cluster, peer: Path, seed: int) -> None:
        self.cluster = cluster
        self.witness, *self.others = cluster.hosts
        self.done: Counter[str] = Counter()
        self.messages = 0
        self.latest = "nothing"
        self._peer = peer
        self._chance = random.Random(seed)
        self._transfers: list[Transfer] = []
        self._started = 0
        self._weights: dict[Callable[[], None], int] = {
            self.replace_a_transfer: 4,
            self.kill_a_program: 3,
            self.move_a_container: 6,
            self.change_the_rates: 3,
            self.forbid_a_transfer: 1,
            self.change_the_packet_loss: 3,
            self.restart_a_router: 2,
            self.kill_a_router: 1,
            self.kill_an_orchestrator: 1,
            self.kill_a_member_of_etcd: 1,
        }

    def step(self) -> None:
        """Whatever was not broken on purpose must go on."""
        self.latest = "start a transfer"
        while len(self._transfers) < TRANSFERS:
            self._started += 1
            in_use = {transfer.addresses[0] for transfer in self._transfers}
            if f"10.77.{self._started % 16}.1" not in in_use:
                hosts = self._chance.choices(self.cluster.hosts, k=2)
                tenant = self._chance.choice(TENANTS)
                self._transfers.append(Transfer(self._peer, hosts, tenant, self._started))
        [fault] = self._chance.choices(list(self._weights), list(self._weights.values()))
        self.latest = fault.__name__.replace("_", " ")
        fault()
        self.done[self.latest] += 1
        for transfer in self._transfers:
            transfer.check_that_it_moves()

    def rest(self) -> dict[str, Footprint]:
        """Ends all transfers, and measures the first host's daemons."""
        self.latest = "end all transfers"
        self._end(self._transfers, Transfer.end_whole)
        for host in self.cluster.hosts:
            host.namespace.drop()
            host.end_processes()
        self.cluster.wait_for_links()
        wait_until(lambda: not self.witness.status()["containers"], "the containers to go")
        pids = {
            "router": self.witness.router_pid(),
            "orchestrator": self.witness.orchestrator_pid(),
        }
        return {name: Footprint.of(pid or 0) for name, pid in pids.items()}

    def _end(self, transfers: Iterable[Transfer], how: Callable[[Transfer], None]) -> None:
        for transfer in list(transfers):
            how(transfer)
            self._transfers.remove(transfer)
            self.messages += transfer.messages

    def _any(self) -> Transfer:
        return self._chance.choice(self._transfers)

    def _apply(self, forbidden: Transfer | None = None) -> None:
        tenants: list[dict[str, Any]] = []
        for name in TENANTS:
            rules: list[dict[str, object]] = [{"action": "allow", "from": "10.77.0.0/16"}]
            if forbidden and forbidden.tenant == name:
                rules.insert(0, {"action": "deny", "from": forbidden.addresses})
            rate = f"{self._chance.choice([50, 500, 50_000])}Mbit"
            weight = self._chance.randint(1, 9)
            tenants.append({"name": name, "rate": rate, "weight": weight, "rules": rules})
        self._chance.choice(self.cluster.hosts).apply(json.dumps({"tenants": tenants}))

    def _bring_up(self, host: ClusterHost) -> None:
        finish(host.freeflow("up"))
        self.cluster.wait_for_links()

    def replace_a_transfer(self) -> None:
        self._end([self._any()], Transfer.end_whole)

    def kill_a_program(self) -> None:
        transfer = self._any()
        supervisor = self._chance.choice(transfer.ends).process.pid
        program = int(Path(f"/proc/{supervisor}/task/{supervisor}/children").read_text())
        os.kill(self._chance.choice([supervisor, program]), signal.SIGKILL)
        self._end([transfer], Transfer.end_broken)

    def move_a_container(self) -> None:
        end = self._chance.choice(self._any().ends)
        target = self._chance.choice([host for host in self.cluster.hosts if host is not end.host])
        asked = self._chance.choice(self.cluster.hosts)
        try:
            finish(asked.freeflow("migrate", end.name, "--to", target.address))
            end.host = target
        except RunError as error:
            # Packet loss can outlast a migration's deadlines. The transfer must not notice.
            if "stays where it is" not in str(error):
                raise
            self.done["of the migrations, aborted"] += 1

    def change_the_rates(self) -> None:
        self._apply()

    def forbid_a_transfer(self) -> None:
        transfer = self._any()
        self._apply(transfer)
        self._end([transfer], Transfer.end_broken)
        self._apply()

    def change_the_packet_loss(self) -> None:
        percent = self._chance.choice([0, 0, 1, 2])
        self._chance.choice(self.cluster.hosts).namespace.drop(
            *[f"iifname eth0 numgen random mod 100 < {percent}"] * bool(percent)
        )

    def restart_a_router(self) -> None:
        shards = self._chance.randint(1, 3)
        finish(self._chance.choice(self.others).freeflow("restart", "--shards", shards))
        self.cluster.wait_for_links()

    def kill_a_router(self) -> None:
        host = self._chance.choice(self.others)
        kill(host.router_pid())
        self._bring_up(host)
        there = (t for t in self._transfers if any(end.host is host for end in t.ends))
        self._end(there, Transfer.end_broken)

    def kill_an_orchestrator(self) -> None:
        host = self._chance.choice(self.others)
        pid = host.orchestrator_pid()
        if pid is None:
            raise RunError(f"the orchestrator of {host.address} has ended by itself")
        kill(pid)
        self._bring_up(host)

    def kill_a_member_of_etcd(self) -> None:
        self.cluster.etcd.kill(self._chance.choice(self.cluster.etcd.addresses))
        self.cluster.start_etcd()
