# Writes the results.
load("//tools/build:folder.bzl", "folder_library")

folder_library(
    name = "results",
    visibility = ["//:sim_parts"],
    deps = [
        "//core/types",
        "//ffo/base/os",
        "//sim/engine",
        "//third_party:fmt",
        "//third_party:json",
    ],
)
