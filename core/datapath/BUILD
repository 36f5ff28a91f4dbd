# Doorbells, sends, receives, completions and datagrams.
load("//tools/build:folder.bzl", "folder_library")

folder_library(
    name = "datapath",
    visibility = ["//:core_parts"],
    deps = [
        "//core/abi",
        "//core/accounting",
        "//core/device",
        "//core/nic",
        "//core/runtime",
        "//core/sched",
        "//core/shares",
        "//core/types",
    ],
)
