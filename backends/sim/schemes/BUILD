# The congestion control schemes.
load("//tools/build:folder.bzl", "folder_library")

folder_library(
    name = "schemes",
    visibility = ["//:backend_users"],
    deps = [
        "//backends/sim/include",
        "//core/types",
        "//third_party:fmt",
    ],
)
