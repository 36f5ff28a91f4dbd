load("//tools:one_unit.bzl", "one_unit")

package(default_visibility = ["//:integrators"])

exports_files(["report.py"] + glob(["studies/*"]))

cc_library(
    name = "request",
    hdrs = ["request.h"],
    deps = ["//third_party:json"],
)

one_unit(
    name = "scenario",
    rule = "cc_library",
    srcs = glob(["scenario/*"]),
    deps = [
        ":request",
        "//backends/sim",
        "//core",
        "//ffo/policy",
    ],
)

one_unit(
    name = "engine",
    rule = "cc_library",
    srcs = glob(["engine/*"]),
    deps = [
        ":scenario",
        "//ffr/cluster:entitlements",
    ],
)

one_unit(
    name = "simulator",
    rule = "cc_binary",
    srcs = glob([
        "*.cc",
        "results/*",
        "runner.h",
    ]),
    deps = [":engine"],
)
