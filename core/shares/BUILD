# Shares of bottlenecks beyond the sender's port, and ingress limits.
load("//tools/build:folder.bzl", "folder_library")

folder_library(
    name = "shares",
    visibility = ["//:core_parts"],
    deps = [
        "//core/device",
        "//core/host",
        "//core/runtime",
        "//core/sched",
    ],
)
