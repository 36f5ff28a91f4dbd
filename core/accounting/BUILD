# Rules, traffic counters and tenants' rates, as they apply to a shard's objects.
load("//tools/build:folder.bzl", "folder_library")

folder_library(
    name = "accounting",
    visibility = ["//:core_parts"],
    deps = [
        "//core/device",
        "//core/host",
        "//core/runtime",
        "//core/sched",
    ],
)
