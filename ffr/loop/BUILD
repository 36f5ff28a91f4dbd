# The event loop, and the threads beside it.
load("//tools/build:folder.bzl", "folder_library")

folder_library(
    name = "loop",
    visibility = ["//:ffr_parts"],
    deps = [
        "//core/types",
        "//ffo/base/os",
    ],
)
