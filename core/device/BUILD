# The virtual device's objects, and the registry that owns them.
load("//tools/build:folder.bzl", "folder_library")

folder_library(
    name = "device",
    visibility = ["//:core_parts"],
    deps = [
        "//core/abi",
        "//core/host",
        "//core/nic",
        "//core/policy",
        "//core/runtime",
        "//core/sched",
        "//core/types",
    ],
)
