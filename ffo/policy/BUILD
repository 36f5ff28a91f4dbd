# Reads and writes policy files.
load("//tools/build:folder.bzl", "folder_library")

folder_library(
    name = "policy",
    visibility = ["//:orchestrator_users"],
    deps = [
        "//core/policy",
        "//core/types",
        "//ffo/base/names",
        "//ffo/base/os",
        "//ffo/client",
        "//third_party:fmt",
        "//third_party:json",
        "//third_party:yaml",
    ],
)
