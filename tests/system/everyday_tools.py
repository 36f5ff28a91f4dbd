"""What people type first, each with what it must print in a container that has `eth0`."""

PORT = "/sys/class/infiniband/rxe_ff0/ports/1"
PROGRAMS = [
    *["bash", "cat", "curl", "env", "grep", "ibstat", "ibstatus", "ibv_devices", "ibv_rc_pingpong"],
    *["ls", "lstopo-no-graphics", "prometheus-node-exporter", "rdma", "sleep", "sed"],
]
EXPORTER = """
prometheus-node-exporter --web.listen-address=127.0.0.1:9100 --collector.disable-defaults \
  --collector.infiniband 2>/dev/null &
until curl -s --noproxy '*' 127.0.0.1:9100/metrics; do sleep .1; done; kill $!"""
RESOURCES = """
ibv_rc_pingpong -g 1 >/dev/null & until rdma res show qp | grep INIT; do sleep .1; done
rdma res; rdma res show mr; kill $!"""

CASES = {
    "ibstat": ["CA 'rxe_ff0'", "State: Active", "Link layer: Ethernet"],
    "ibstatus": ["4: ACTIVE", "5: LinkUp"],
    "ls -l /dev/infiniband 2>&1": ["crw-rw-rw-", "231, 192", "uverbs0", "rdma_cm"],
    "cd /dev/infiniband && echo *": ["rdma_cm uverbs0"],
    "ls -l /sys/class/infiniband 2>&1": ["rxe_ff0 -> "],
    f"cd {PORT} && cat state hw_counters/rnr_nak_retry_err gid_attrs/ndevs/3": ["ACTIVE\n0\neth0"],
    "cd /sys/class; for n in infiniband/*/device/net/*; do cat net/${n##*/}/operstate; done": [
        "up"
    ],
    "rdma link": ["rxe_ff0/1 state ACTIVE physical_state LINK_UP netdev eth0"],
    RESOURCES: ["type RC state INIT", "rxe_ff0: pd 1 cq 1 qp 1 cm_id 0 mr 1 ctx 1", "mrlen 4096"],
    "lstopo-no-graphics": ['OpenFabrics "rxe_ff0"'],
    EXPORTER: ['node_infiniband_state_id{device="rxe_ff0",port="1"} 4'],
    "env -i /usr/bin/ibv_devices": ["rxe_ff0"],
}


def check_everyday_tools(run):
    """`run` gives a script to bash in a new container, and returns its output."""
    outputs = run("\necho ====\n".join(CASES)).split("====\n")
    for (script, wanted), output in zip(CASES.items(), outputs, strict=True):
        assert all(words in output for words in wanted) and "No such" not in output, script + output
