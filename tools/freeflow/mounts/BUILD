# The mounts with which a container looks like a host that has an RDMA NIC.
load("//tools/build:folder.bzl", "folder_library")

folder_library(
    name = "mounts",
    visibility = ["//tools:__subpackages__"],
    deps = [
        "//core/abi",
        "//core/types",
        "//ffo/base/names",
        "//ffo/base/os",
        "//third_party:fmt",
    ],
)
