load("//docs:pages.bzl", "PAGES")

exports_files(["count_tests.py"])

# The installed tree. Tests and benchmarks run from it too, so they see what users get.
TREE = {
    "bin/ffo": "//ffo/daemon:ffo",
    "bin/ffr": "//ffr",
    "bin/freeflow": "//tools/freeflow",
    "include/freeflow/congestion.h": "//backends/sim/include:freeflow/congestion.h",
    "include/freeflow/ibv_malloc.h": "//ffl/include:freeflow/ibv_malloc.h",
    "lib/libffl.so": "//ffl:libffl.so",
    "lib/systemd/system/freeflow-agent.service": "//tools/packaging:systemd/freeflow-agent.service",
    "lib/systemd/system/freeflow-orchestrator.service": "//tools/packaging:systemd/freeflow-orchestrator.service",
    "lib/systemd/system/freeflow.service": "//tools/packaging:systemd/freeflow.service",
    "lib/sysusers.d/freeflow.conf": "//tools/packaging:systemd/sysusers.conf",
    "libexec/freeflow/card-keeper": "//ffr/keeper:card_keeper",
    "libexec/freeflow/nic-check": "//backends/conformance:nic_check",
    "libexec/freeflow/sim-report": "//sim/report:page.py",
    "libexec/freeflow/sim/report/drawing.py": "//sim/report:drawing.py",
    "libexec/freeflow/sim/report/plots.py": "//sim/report:plots.py",
    "libexec/freeflow/simulator": "//sim:simulator",
    "share/bash-completion/completions/freeflow": "//tools/packaging:completion/bash.sh",
    "share/doc/freeflow/LICENSE": "//:LICENSE",
    "share/freeflow/alerts.yaml": "//docs:monitoring/alerts.yaml",
    "share/freeflow/dashboard.json": "//docs:monitoring/dashboard.json",
    "share/man/man1/freeflow.1": "//tools/packaging:freeflow.1",
    "share/man/man8/ffo.8": "//tools/packaging:ffo.8",
    "share/man/man8/ffr.8": "//tools/packaging:ffr.8",
    "share/zsh/vendor-completions/_freeflow": "//tools/packaging:completion/zsh",
}

TREE.update({
    "share/freeflow/studies/%s.yaml" % name: "//sim:studies/%s.yaml" % name
    for name in [
        "bottlenecks",
        "drain",
        "latency-under-incast",
        "move-memory",
        "move-qps",
        "move-rank",
        "paper-caps",
        "paper-flows",
        "training-beside-storage",
        "unequal-tenants",
    ]
})

TREE.update({"share/doc/freeflow/" + page: "//docs:" + page for page in PAGES})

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
