# The router's metrics.
load("//tools/build:folder.bzl", "folder_library")

folder_library(
    name = "metrics",
    visibility = ["//:ffr_parts"],
    deps = [
        "//ffo/base/service",
        "//ffr/admin",
    ],
)
