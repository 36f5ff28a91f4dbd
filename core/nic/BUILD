# The contract of a NIC. It is all of core/ that a backend may see.
load("//tools/build:folder.bzl", "folder_library")

folder_library(
    name = "nic",
    visibility = ["//:nic_users"],
    deps = [
        "//core/abi",
        "//core/types",
    ],
)
