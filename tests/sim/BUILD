load("//tools/build:folder.bzl", "one_unit")
load("//tools/build:instrumented.bzl", "instrumented_binary")

package(
    default_testonly = True,
    default_visibility = ["//:integrators"],
)

one_unit(
    name = "cluster",
    srcs = glob([
        "cluster.*",
        "program.*",
        "scenario.h",
        "simulated_migration.*",
    ]),
    rule = "cc_library",
    deps = [
        "//backends/conformance:pattern",
        "//backends/soft",
        "//core",
        "//sim/node",
        "//tests/nic:fake_nic",
        "//third_party:gtest",
    ],
)

cc_library(
    name = "null_cluster",
    hdrs = ["null_cluster.h"],
    deps = [
        ":cluster",
        "//tests/nic:null_device",
    ],
)

one_unit(
    name = "simulation_test",
    timeout = "long",  # under ThreadSanitizer
    srcs = glob(
        ["*_test.cc"],
        exclude = ["two_shards_test.cc"],
    ) + [
        "numbered_connection.cc",
        "numbered_connection.h",
        "line_nic.h",
        "load.h",
        "model.cc",
        "model.h",
        "piped_nics.h",
    ],
    rule = "cc_test",
    deps = [
        ":null_cluster",
        "//tests:seeds",
        "//tests/nic:pipes",
        "//tests/nic:roce_nics",
    ],
)

cc_library(
    name = "two_shards",
    srcs = ["two_shards_test.cc"],
    tags = ["manual"],
    deps = [":cluster"],
)

instrumented_binary(
    name = "two_shards_under_tsan",
    flavour = "thread",
    library = ":two_shards",
)

sh_test(
    name = "two_shards_test",
    srcs = [":two_shards_under_tsan"],
)
