# Runs a core for each host.
load("//tools/build:folder.bzl", "folder_library")

folder_library(
    name = "engine",
    visibility = ["//:sim_parts"],
    deps = [
        "//backends/sim",
        "//backends/sim/edge",
        "//core",
        "//core/abi",
        "//core/sched",
        "//ffo/base/names",
        "//ffo/client",
        "//sim/node",
        "//sim/scenario",
    ],
)
