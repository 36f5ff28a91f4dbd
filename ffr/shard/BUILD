# The threads that run shards, and when they sleep.
load("//tools/build:folder.bzl", "folder_library")

folder_library(
    name = "shard",
    visibility = ["//:ffr_parts"],
    deps = [
        "//backends",
        "//backends/soft",
        "//core",
        "//core/abi",
        "//core/host",
        "//core/sched",
        "//core/types",
        "//ffo/base/host",
        "//ffo/base/names",
        "//ffo/base/os",
        "//ffo/base/service",
        "//ffr/cluster",
        "//ffr/keeper",
        "//ffr/loop",
        "//ffr/peers",
        "//ffr/sysfs",
        "//third_party:fmt",
        "//third_party:spdlog",
    ],
)
