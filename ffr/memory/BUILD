# Maps and relays containers' memory.
load("//tools/build:folder.bzl", "folder_library")

folder_library(
    name = "memory",
    visibility = ["//:ffr_parts"],
    deps = [
        "//core/abi",
        "//core/host",
        "//core/nic",
        "//core/types",
        "//ffo/base/os",
        "//ffr/loop",
    ],
)
