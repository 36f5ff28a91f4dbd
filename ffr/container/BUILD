# Containers and their sessions.
load("//tools/build:folder.bzl", "folder_library")

folder_library(
    name = "container",
    visibility = ["//:ffr_parts"],
    deps = [
        "//core/host",
        "//core/sched",
        "//core/types",
        "//ffo/base/host",
        "//ffo/base/names",
        "//ffo/base/os",
        "//ffo/client",
        "//ffr/cluster",
        "//ffr/loop",
        "//ffr/memory",
        "//ffr/overlay",
        "//ffr/protocol",
        "//ffr/shard",
        "//ffr/sysfs",
        "//third_party:json",
        "//third_party:spdlog",
    ],
)
