# Joins tenants' IP networks across hosts with VXLAN.
load("//tools/build:folder.bzl", "folder_library")

folder_library(
    name = "overlay",
    visibility = ["//:ffr_parts"],
    deps = [
        "//ffo/base/names",
        "//ffo/base/os",
        "//ffr/loop",
        "//ffr/net",
        "//third_party:spdlog",
    ],
)
