# The other commands.
load("//tools/build:folder.bzl", "folder_library")

folder_library(
    name = "commands",
    visibility = ["//tools:__subpackages__"],
    deps = [
        "//backends",
        "//backends/verbs",
        "//core/types",
        "//ffo/base/host",
        "//ffo/base/names",
        "//ffo/base/os",
        "//ffo/client",
        "//ffo/policy",
        "//ffr/protocol",
        "//sim/request",
        "//third_party:cli11",
        "//third_party:fmt",
        "//third_party:json",
        "//tools/freeflow/container",
        "//tools/freeflow/engines",
        "//tools/freeflow/host",
    ],
)
