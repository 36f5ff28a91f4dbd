# What a shard's host gives it and gets from it.
load("//tools/build:folder.bzl", "folder_library")

folder_library(
    name = "host",
    visibility = ["//:core_users"],
    deps = [
        "//core/abi",
        "//core/nic",
        "//core/policy",
        "//core/sched",
        "//core/types",
    ],
)
