# Thin owners of operating-system objects.
load("//tools/build:folder.bzl", "folder_library")

folder_library(
    name = "os",
    visibility = ["//:base_users"],
    deps = ["//core/types"],
)
