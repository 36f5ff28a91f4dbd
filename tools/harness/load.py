"""Stock perftest as a steady load, and its rate by the routers' counters."""

import time
from collections.abc import Sequence
from typing import Any

from tools.harness.host import Host, RunError, finish, free_port, wait_for_listener, wait_until

LONGEST_SECONDS = 300
MOST_MESSAGES = 100_000_000
SETTLING_SECONDS = 0.3  # for bursts to be spent


class Load:
    """A client of that name and its server. They end with their hosts, or by themselves."""

    def __init__(
        self,
        host: Host,
        name: str,
        command: Sequence[object],
        tenant: str = "default",
        own_ips: bool = False,
        server_host: Host | None = None,
    ) -> None:
        self.host = host
        self.name = name
        self.server_host = server_host or host
        port = free_port()
        # perftest takes no duration with events.
        length = ["-n", MOST_MESSAGES, "--noPeak"] if "-e" in command else ["-D", LONGEST_SECONDS]
        # With many QPs it prints more than a pipe holds.
        words = ["sh", "-c", 'exec "$@" >/dev/null', "sh", *command, "-F", *length, "-p", port]
        ip = "auto" if own_ips else None
        self.server = self.server_host.start(words, tenant=tenant, name=f"{name}-server", ip=ip)
        wait_for_listener(self.server, port)
        address = self.server_host.container(f"{name}-server")["address"] if ip else "127.0.0.1"
        self.client = host.start([*words, address], tenant=tenant, name=name, ip=ip)
        wait_until(lambda: (self.counters() or {}).get("bytes"), f"{name} to send")

    def counters(self) -> Any:
        if self.client.poll() is not None:
            raise self.early_end()
        return self.host.container(self.name)

    def early_end(self) -> RunError:
        return RunError(f"{self.name} has ended:\n{finish(self.client)}")

    def stop(self) -> None:
        for process in (self.client, self.server):
            process.kill()
            process.wait()
        names = [self.name, f"{self.name}-server"]
        wait_until(lambda: not any(map(self.host.container, names)), f"{self.name} to end")


def gigabits(loads: Sequence[Load], seconds: float = 2) -> list[float]:
    def sample() -> list[Any]:
        containers = {c["name"]: c for c in loads[0].host.status()["containers"]}
        for load in loads:
            if load.name not in containers:
                raise load.early_end()
        return [containers[load.name] for load in loads]

    time.sleep(SETTLING_SECONDS)
    before = sample()
    time.sleep(seconds)
    return [
        8 * (last["bytes"] - first["bytes"]) / (last["sampled_at_ns"] - first["sampled_at_ns"])
        for first, last in zip(before, sample(), strict=True)
    ]
