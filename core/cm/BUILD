# RDMA-CM.
load("//tools/build:folder.bzl", "folder_library")

folder_library(
    name = "cm",
    visibility = ["//:core_parts"],
    deps = [
        "//core/accounting",
        "//core/device",
        "//core/host",
        "//core/runtime",
        "//core/types",
    ],
)
