# Answers the `freeflow` command.
load("//tools/build:folder.bzl", "folder_library")

folder_library(
    name = "admin",
    visibility = ["//:ffr_parts"],
    deps = [
        "//ffo/base/host",
        "//ffo/base/names",
        "//ffo/base/os",
        "//ffr/cluster",
        "//ffr/container",
        "//ffr/migration",
        "//ffr/peers",
        "//ffr/protocol",
        "//third_party:json",
        "//third_party:spdlog",
    ],
)
