# What a backend offers the router.
load("//tools/build:folder.bzl", "folder_library")

folder_library(
    name = "interface",
    visibility = ["//:backend_users"],
    deps = [
        "//core/nic",
        "//core/types",
        "//ffo/base/os",
    ],
)
