# A RoCE NIC on the simulated fabric.
load("//tools/build:folder.bzl", "folder_library")

folder_library(
    name = "sim",
    visibility = ["//:backend_users"],
    deps = [
        "//backends/emulated",
        "//backends/sim/fabric",
        "//core/nic",
        "//core/types",
    ],
)
