"""The command line of tools/bench."""

import argparse
import json
import sys

from tools.benchmarks import (
    applications,
    between_hosts,
    data_path,
    direct,
    fairness,
    idle,
    instructions,
    kubernetes,
    limits,
    memory,
    middleware,
    migration,
    population,
    scale,
    simulator,
    softroce,
    virtual_machine,
)
from tools.benchmarks.figure import REPEATS, Figure
from tools.harness.host import RunError

BENCHMARKS = {
    "bandwidth": data_path.bandwidth,
    "message-rate": data_path.message_rate,
    "one-core": data_path.one_core,
    "read-latency": data_path.read_latency,
    "crowded-latency": data_path.crowded_latency,
    "system-calls": data_path.system_calls,
    "direct-latency": direct.latency,
    "direct-message-rate": direct.message_rate,
    "direct-bandwidth": direct.bandwidth,
    "direct-mpi": direct.mpi,
    "idle": idle.idle_router,
    "many-qps": scale.many_qps,
    "registration": scale.registration,
    "registration-loop": memory.registration_loop,
    "relay": memory.relay,
    "caps": limits.caps,
    "ten-caps": limits.ten_caps,
    "cap-change": limits.cap_change,
    "cap-cpu": limits.cap_cpu,
    "cluster-cap": limits.cluster_cap,
    "policy-cost": limits.policy_cost,
    "shares": fairness.shares,
    "distant-shares": fairness.distant_shares,
    "neighbours": fairness.neighbours,
    "priority": fairness.priority,
    "rsocket": middleware.rsocket,
    "mpi": middleware.mpi,
    "training": applications.training,
    "shuffle": applications.shuffle,
    "graph500": applications.graph500,
    "key-value": applications.key_value,
    "hosts-bandwidth": between_hosts.bandwidth,
    "hosts-latency": between_hosts.latency,
    "connection": between_hosts.connection_set_up,
    "revocation": between_hosts.revocation,
    "blackout": migration.blackout,
    "containers": population.many_containers,
    "addresses": population.many_addresses,
    "kubernetes": kubernetes.one_change,
    "sim-speed": simulator.speed,
    "sim-schemes": simulator.schemes,
    "sim-size": simulator.size,
    "softroce": softroce.beside_softroce,
    "guest": virtual_machine.to_container,
    "instructions": instructions.verbs_path,
    "mlx5-instructions": instructions.on_connectx,
    "direct-instructions": instructions.direct_on_connectx,
    # Last: a hypervisor that takes the freed memory back stalls the machine for a minute or so.
    "registration-memory": scale.registration_memory,
}


def print_table(figures: list[Figure]) -> None:
    rows = [["WORK", "FREEFLOW", "PEER", "RATIO", "GOAL", "RESULT"], *map(Figure.as_row, figures)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
    print(
        f"\nMedians of {REPEATS}, in adaptive mode, on soft unless named. Not run on RDMA hardware."
    )


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="tools/bench",
        description="Benchmarks beside their peers. Exits with 1 if a goal is missed, "
        "and with 2 if a benchmark fails.",
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
    parser.add_argument("--json", action="store_true", help="print JSON")
    arguments = parser.parse_args()
    for name in set(arguments.names) - set(BENCHMARKS):
        parser.error(f"no benchmark is named {name}; choose from {', '.join(BENCHMARKS)}")

    figures: list[Figure] = []
    broken = False
    for name in sorted(arguments.names or BENCHMARKS, key=list(BENCHMARKS).index):
        print(f"Running {name}...", file=sys.stderr)
        try:
            figures += BENCHMARKS[name]()
        except RunError as error:
            print(f"{name} failed: {error}", file=sys.stderr)
            broken = True
    if arguments.json:
        print(json.dumps([figure.as_json() for figure in figures], indent=2))
    else:
        print_table(figures)
    if broken:
        return 2
    return 1 if any(figure.met is False for figure in figures) else 0


if __name__ == "__main__":
    sys.exit(main())
