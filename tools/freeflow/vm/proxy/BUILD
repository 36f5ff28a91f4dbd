# The proxy, which checks what a guest sends and speaks for its programs to the router.
load("//tools/build:folder.bzl", "folder_library")

folder_library(
    name = "proxy",
    visibility = ["//:integrators"],
    deps = [
        "//core/abi",
        "//core/host",
        "//ffo/base/os",
        "//ffr/loop",
        "//tools/freeflow/vm/link",
    ],
)
