# The admin protocol and its client.
load("//tools/build:folder.bzl", "folder_library")

folder_library(
    name = "protocol",
    visibility = ["//:ffr_parts"],
    deps = [
        "//core/migration",
        "//core/types",
        "//ffo/base/host",
        "//ffo/base/os",
        "//third_party:json",
    ],
)
