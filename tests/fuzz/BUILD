load("//tools/build:instrumented.bzl", "instrumented_binary")

package(default_testonly = True)

FUZZERS = {
    "checkpoint": [
        "//core/migration",
        "//tests/sim:cluster",
    ],
    "control": [
        "//backends/soft",
        "//core/host",
        "//tests/sim:cluster",
    ],
    "datagram": [
        "//core/datapath",
        "//tests/sim:cluster",
    ],
    "guest": ["//tools/freeflow/vm/proxy"],
    "peer": [
        "//ffr/peers",
        "//tests/sim:cluster",
    ],
    "policy": ["//ffo/policy"],
    "proc": ["//ffl/memory/proc"],
    "ring": [
        "//backends/soft",
        "//tests/sim:cluster",
    ],
    "scenario": [
        "//ffo/base/os",
        "//sim/scenario",
    ],
    "wire": [
        "//backends/soft",
        "//tests/nic:pipes",
        "//tests/sim:cluster",
    ],
    "words": [
        "//ffo/base/host",
        "//ffo/base/names",
        "//ffo/base/os",
        "//ffo/policy",
    ],
}

# The inputs that a fuzzer starts from, if it has any.
SEEDS = {
    "policy": ["policy.yaml"],
    "scenario": ["//sim:all_studies"],
}

[
    (
        cc_library(
            name = name,
            srcs = [name + "_fuzzer.cc"] + glob(["*.h"]),
            tags = ["manual"],
            deps = deps,
        ),
        instrumented_binary(
            name = name + "_fuzzer",
            flavour = "fuzzer",
            library = name,
            tags = ["manual"],
        ),
        sh_test(
            name = name + "_fuzzer_test",
            srcs = ["short_run.sh"],
            args = ["$(rootpath %s_fuzzer)" % name] + ["$(rootpaths %s)" % seeds for seeds in SEEDS.get(name, [])],
            data = [name + "_fuzzer"] + SEEDS.get(name, []),
            tags = ["manual"],
        ),
    )
    for name, deps in FUZZERS.items()
]
