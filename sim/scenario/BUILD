# Reads scenarios.
load("//tools/build:folder.bzl", "folder_library")

folder_library(
    name = "scenario",
    visibility = ["//:sim_parts"],
    deps = [
        "//backends/sim/edge",
        "//backends/sim/fabric",
        "//backends/sim/schemes",
        "//core/sched",
        "//core/types",
        "//ffo/base/names",
        "//ffo/base/os",
        "//ffo/client",
        "//ffo/policy",
        "//sim/field",
        "//sim/request",
        "//third_party:fmt",
    ],
)
