# Schedulers: which QP sends next, and how much.
load("//tools/build:folder.bzl", "folder_library")

folder_library(
    name = "sched",
    visibility = ["//:core_users"],
    deps = [
        "//core/nic",
        "//core/types",
    ],
)
