# A NIC in user space.
load("//tools/build:folder.bzl", "folder_library")

folder_library(
    name = "soft",
    visibility = ["//:backend_users"],
    deps = [
        "//backends/emulated",
        "//backends/engine",
        "//backends/interface",
        "//core/nic",
        "//core/types",
    ],
)
