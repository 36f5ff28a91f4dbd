# `freeflow launch`: one job in several containers.
load("//tools/build:folder.bzl", "folder_library")

folder_library(
    name = "launch",
    visibility = ["//tools:__subpackages__"],
    deps = [
        "//core/types",
        "//ffo/base/host",
        "//ffo/base/os",
        "//third_party:fmt",
        "//tools/freeflow/container",
        "//tools/freeflow/host",
        "//tools/freeflow/runtime",
    ],
)
