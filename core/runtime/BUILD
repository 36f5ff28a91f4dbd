# Timers, and the queues of messages, NIC requests and deferred work.
load("//tools/build:folder.bzl", "folder_library")

folder_library(
    name = "runtime",
    visibility = ["//:core_parts"],
    deps = [
        "//core/abi",
        "//core/host",
        "//core/nic",
        "//core/sched",
        "//core/types",
    ],
)
