# Takes a container's memory back from the direct peers that may no longer reach it.
load("//tools/build:folder.bzl", "folder_library")

folder_library(
    name = "direct",
    visibility = ["//:ffr_parts"],
    deps = [
        "//ffr/loop",
        "//ffr/migration",
        "//third_party:spdlog",
    ],
)
