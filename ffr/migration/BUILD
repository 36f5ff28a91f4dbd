# Migrations to other hosts, and the handover to a new router.
load("//tools/build:folder.bzl", "folder_library")

folder_library(
    name = "migration",
    visibility = ["//:ffr_parts"],
    deps = [
        "//core",
        "//core/types",
        "//ffo/base/names",
        "//ffo/base/os",
        "//ffo/base/service",
        "//ffr/cluster",
        "//ffr/container",
        "//ffr/loop",
        "//ffr/peers",
        "//ffr/protocol",
        "//third_party:fmt",
        "//third_party:json",
        "//third_party:spdlog",
    ],
)
