load("//tools:one_unit.bzl", "one_unit")

package(default_testonly = True)

HARNESS = [
    "cluster.cc",
    "cluster.h",
    "program.cc",
    "program.h",
]

filegroup(
    name = "harness",
    srcs = HARNESS + ["scenario.h"],
    visibility = ["//tests:__subpackages__"],
)

cc_library(
    name = "cluster",
    srcs = HARNESS,
    hdrs = [
        "null_cluster.h",
        "scenario.h",
    ],
    visibility = ["//:integrators"],
    deps = [
        "//backends/soft",
        "//core",
        "//tests:pattern",
        "//tests/nic:fake_nic",
        "//tests/nic:null_device",
        "//third_party:gtest",
    ],
)

one_unit(
    name = "simulation_test",
    timeout = "long",  # under ThreadSanitizer
    rule = "cc_test",
    srcs = glob(
        ["*_test.cc"],
        exclude = ["two_shards_test.cc"],
    ) + [
        "journey.cc",
        "journey.h",
        "ledger.cc",
        "ledger.h",
        "line_nic.h",
        "load.h",
        "model.cc",
        "model.h",
        "piped_nics.h",
    ],
    deps = [
        ":cluster",
        "//tests:seeds",
        "//tests/nic:pipes",
        "//tests/nic:roce_nics",
    ],
)

config_setting(
    name = "address_sanitizer",
    define_values = {"sanitizer": "address"},
)

# The two sanitizers cannot be combined.
THREAD_SANITIZER = select({
    ":address_sanitizer": [],
    "//conditions:default": ["-fsanitize=thread"],
})

# It builds its own copy of the core, so that a plain `bazel test` checks for races.
one_unit(
    name = "two_shards_test",
    rule = "cc_test",
    srcs = HARNESS + [
        "two_shards_test.cc",
        "//backends/emulated:sources",
        "//backends/soft:sources",
        "//core:sources",
    ],
    copts = THREAD_SANITIZER + [
        "-O1",
        "-g1",
        "-U_FORTIFY_SOURCE",
        "-Wno-tsan",
        # Copies must be calls, for the sanitizer to see them.
        "-fno-builtin",
    ],
    linkopts = THREAD_SANITIZER,
    deps = [
        "//core/abi",
        "//tests:pattern",
        "//third_party:gtest",
    ],
)
