# What the kernel's SoftRoCE needs beyond backends/verbs.
load("//tools/build:folder.bzl", "folder_library")

folder_library(
    name = "rxe",
    visibility = ["//:backend_users"],
    deps = ["//backends/verbs"],
)
