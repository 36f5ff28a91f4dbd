# The CNI plugin and the OCI hook.
load("//tools/build:folder.bzl", "folder_library")

folder_library(
    name = "engines",
    visibility = ["//tools:__subpackages__"],
    deps = [
        "//core/abi",
        "//core/types",
        "//ffo/base/host",
        "//ffo/base/names",
        "//ffo/base/os",
        "//ffo/client",
        "//ffr/protocol",
        "//third_party:fmt",
        "//third_party:json",
        "//tools/freeflow/container",
        "//tools/freeflow/host",
        "//tools/freeflow/mounts",
    ],
)
