# `freeflow vm`, which stays beside QEMU.
load("//tools/build:folder.bzl", "folder_library")

folder_library(
    name = "machine",
    visibility = ["//tools:__subpackages__"],
    deps = [
        "//ffo/base/os",
        "//third_party:fmt",
        "//third_party:json",
        "//tools/freeflow/container",
        "//tools/freeflow/host",
        "//tools/freeflow/runtime",
        "//tools/freeflow/vm/link",
        "//tools/freeflow/vm/proxy",
    ],
)
