# The shard, which composes the folders below. Nothing in core/ makes a system call, starts a thread,
# reads a clock or has global state.
load("//tools/build:folder.bzl", "folder_library")

folder_library(
    name = "core",
    visibility = ["//:core_users"],
    deps = [
        "//core/abi",
        "//core/datapath",
        "//core/host",
        "//core/migration",
        "//core/nic",
        "//core/policy",
        "//core/sched",
        "//core/shares",
        "//core/types",
    ],
)
