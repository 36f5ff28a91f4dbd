# A host's folders and settings.
load("//tools/build:folder.bzl", "folder_library")

folder_library(
    name = "host",
    visibility = ["//:base_users"],
    deps = [
        "//core/types",
        "//ffo/base/names",
        "//ffo/base/os",
        "//third_party:cli11",
        "//third_party:fmt",
    ],
)
