# What the simulator and the seeded tests (tests/sim) both build their clusters from.
load("//tools/build:folder.bzl", "folder_library")

folder_library(
    name = "node",
    visibility = ["//:sim_parts"],
    deps = [
        "//core",
        "//core/abi",
        "//core/host",
    ],
)
