# A container's claim, enrolment and network.
load("//tools/build:folder.bzl", "folder_library")

folder_library(
    name = "container",
    visibility = ["//:integrators"],
    deps = [
        "//core/abi",
        "//ffo/base/host",
        "//ffo/base/names",
        "//ffo/base/os",
        "//ffo/client",
        "//ffr/net",
        "//ffr/protocol",
        "//third_party:fmt",
        "//third_party:seccomp",
        "//tools/freeflow/host",
        "//tools/freeflow/mounts",
    ],
)
