# `freeflow agent`, which stands in for the router in a virtual machine.
load("//tools/build:folder.bzl", "folder_library")

folder_library(
    name = "agent",
    visibility = ["//tools:__subpackages__"],
    deps = [
        "//core/host",
        "//ffo/base/names",
        "//ffo/base/os",
        "//ffr/loop",
        "//ffr/memory",
        "//ffr/net",
        "//third_party:systemd",
        "//tools/freeflow/container",
        "//tools/freeflow/host",
        "//tools/freeflow/vm/link",
    ],
)
