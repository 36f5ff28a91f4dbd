# Which connections may take the direct data path, and when memory must be taken back from a peer.
load("//tools/build:folder.bzl", "folder_library")

folder_library(
    name = "direct",
    visibility = ["//:core_parts"],
    deps = [
        "//core/abi",
        "//core/accounting",
        "//core/datapath",
        "//core/device",
        "//core/runtime",
    ],
)
