# Finds, starts and asks this host's daemons.
load("//tools/build:folder.bzl", "folder_library")

folder_library(
    name = "host",
    visibility = ["//tools:__subpackages__"],
    deps = [
        "//core/abi",
        "//core/types",
        "//ffo/base/host",
        "//ffo/base/names",
        "//ffo/base/os",
        "//ffo/client",
        "//ffr/protocol",
        "//third_party:cli11",
    ],
)
