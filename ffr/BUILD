# The router, which composes the folders below.
load("//tools/build:folder.bzl", "folder_binary")

folder_binary(
    name = "ffr",
    visibility = ["//:integrators"],
    deps = [
        "//ffo/base/names",
        "//ffo/base/os",
        "//ffo/base/service",
        "//ffr/admin",
        "//ffr/balance",
        "//ffr/container",
        "//ffr/direct",
        "//ffr/metrics",
        "//ffr/migration",
        "//third_party:spdlog",
    ],
)
