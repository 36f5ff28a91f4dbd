"""The demonstration of tools/quickstart: quickstart.py INSTALLED_TREE."""

import json
import sys
from pathlib import Path

from tools.benchmarks.data_path import GBITS, MEDIAN, RATE
from tools.harness import perftest
from tools.harness.host import CLIENT_IP, SERVER_IP, Host, RunError, finish

RUNS = [
    ("ib_write_bw -s 65536 -n 200000 --noPeak --report_gbits", GBITS, "Gbit/s"),
    ("ib_write_bw -s 64 -n 5000000 --noPeak", RATE, "million messages a second"),
    ("ib_read_lat -n 50000", MEDIAN, "microseconds, median"),
    ("ib_send_lat -n 20000", MEDIAN, "microseconds one way, median"),
]


def main(tree: Path) -> None:
    with Host(tree) as host:
        checks = json.loads(finish(host.freeflow("doctor", "--json")))["checks"]
        namespaces = next(check for check in checks if check["name"] == "namespaces")
        own_ip = namespaces["result"] == "ok"
        where = (
            f"at {SERVER_IP} and {CLIENT_IP}" if own_ip else f"on loopback ({namespaces['detail']})"
        )
        print(f"\nStock perftest between two containers {where}, on the soft NIC:\n")
        for command, column, unit in RUNS:
            row = perftest.rows(host.run_pair(command.split(), own_ip=own_ip)[1])[0]
            print(f"  {command:56} {row[column]:8.2f} {unit}", flush=True)
    print("\nNext: tools/install --prefix ~/.local, then freeflow run -- YOUR_PROGRAM")


if __name__ == "__main__":
    try:
        main(Path(sys.argv[1]))
    except RunError as error:
        sys.exit(str(error))
