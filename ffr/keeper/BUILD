# The process that cuts lent QPs when their router dies, and the router's way to it.
load("//tools/build:folder.bzl", "folder_library")

folder_library(
    name = "keeper",
    exclude = ["main.cc"],
    visibility = ["//:ffr_parts"],
    deps = ["//ffo/base/os"],
)

cc_binary(
    name = "card_keeper",
    srcs = ["main.cc"],
    visibility = ["//:integrators"],
    deps = [":keeper"],
)
