# The installed tree. Tests and benchmarks run from it too, so they see what users get.
TREE = {
    "bin/ffo": "//ffo/daemon:ffo",
    "bin/ffr": "//ffr",
    "bin/freeflow": "//tools/freeflow",
    "include/freeflow/ibv_malloc.h": "//ffl:include/freeflow/ibv_malloc.h",
    "lib/libffl.so": "//ffl:libffl.so",
    "libexec/freeflow/nic-check": "//tests/nic:nic_check",
    "libexec/freeflow/sim-report": "//sim:report.py",
    "libexec/freeflow/simulator": "//sim:simulator",
    "share/doc/freeflow/LICENSE": "//:LICENSE",
    "share/freeflow/alerts.yaml": "//docs:monitoring/alerts.yaml",
    "share/freeflow/dashboard.json": "//docs:monitoring/dashboard.json",
}

TREE.update({
    "share/freeflow/studies/%s.yaml" % name: "//sim:studies/%s.yaml" % name
    for name in [
        "bottlenecks",
        "drain",
        "latency-under-incast",
        "move-memory",
        "move-qps",
        "paper-caps",
        "paper-flows",
        "unequal-tenants",
    ]
})

genrule(
    name = "tree",
    srcs = TREE.values(),
    outs = ["installed/" + path for path in TREE],
    cmd = " && ".join([
        "cp -L $(location %s) $(location installed/%s)" % (source, path)
        for path, source in TREE.items()
    ]),
    visibility = ["//:integrators"],
)
