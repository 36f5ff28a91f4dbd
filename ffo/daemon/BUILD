# The orchestrator.
load("//tools/build:folder.bzl", "folder_binary")

folder_binary(
    name = "ffo",
    visibility = ["//:integrators"],
    deps = [
        "//core/policy",
        "//core/types",
        "//ffo/base/host",
        "//ffo/base/names",
        "//ffo/base/os",
        "//ffo/base/service",
        "//ffo/client",
        "//ffo/store",
        "//third_party:fmt",
        "//third_party:spdlog",
    ],
)
