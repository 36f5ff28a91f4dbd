# The handshake between two shards that connects their physical QPs, and how it pauses.
load("//tools/build:folder.bzl", "folder_library")

folder_library(
    name = "connection",
    visibility = ["//:core_parts"],
    deps = [
        "//core/accounting",
        "//core/datapath",
        "//core/device",
        "//core/direct",
        "//core/runtime",
        "//core/shares",
    ],
)
