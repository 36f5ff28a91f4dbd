# What both daemons do as services: start up, log, and serve metrics.
load("//tools/build:folder.bzl", "folder_library")

folder_library(
    name = "service",
    visibility = ["//:base_users"],
    deps = [
        "//core/types",
        "//ffo/base/host",
        "//ffo/base/os",
        "//third_party:civetweb",
        "//third_party:prometheus",
        "//third_party:spdlog",
        "//third_party:systemd",
    ],
)
