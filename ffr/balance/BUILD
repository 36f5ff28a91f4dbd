# Moves containers from a saturated shard to one with room.
load("//tools/build:folder.bzl", "folder_library")

folder_library(
    name = "balance",
    visibility = ["//:ffr_parts"],
    deps = [
        "//ffo/client",
        "//ffr/container",
        "//ffr/loop",
        "//ffr/migration",
        "//third_party:spdlog",
    ],
)
