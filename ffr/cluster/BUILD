# The router's copy of the cluster's state.
load("//tools/build:folder.bzl", "folder_library")

folder_library(
    name = "cluster",
    visibility = ["//:ffr_parts"],
    deps = [
        "//core/types",
        "//ffo/base/names",
        "//ffo/client",
        "//ffr/loop",
        "//third_party:spdlog",
    ],
)
