# A container's folder, which stands in for sysfs.
load("//tools/build:folder.bzl", "folder_library")

folder_library(
    name = "sysfs",
    visibility = ["//:ffr_parts"],
    deps = [
        "//backends/interface",
        "//core",
        "//core/abi",
        "//core/host",
        "//core/types",
        "//ffo/base/os",
        "//ffr/loop",
        "//third_party:fmt",
    ],
)
