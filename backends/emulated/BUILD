# What the NICs that are made of software share: `soft` and `sim`.
load("//tools/build:folder.bzl", "folder_library")

folder_library(
    name = "emulated",
    visibility = ["//:backend_users"],
    deps = [
        "//backends/engine",
        "//core/nic",
    ],
)
