# Reads scenarios.
load("//tools/build:folder.bzl", "folder_library")

folder_library(
    name = "scenario",
    visibility = ["//:sim_parts"],
    deps = [
        "//backends/sim",
        "//core/sched",
        "//core/types",
        "//ffo/base/names",
        "//ffo/base/os",
        "//ffo/client",
        "//ffo/policy",
        "//sim/request",
        "//third_party:fmt",
    ],
)
