# The control verbs, with their quotas and their rate.
load("//tools/build:folder.bzl", "folder_library")

folder_library(
    name = "verbs",
    visibility = ["//:core_parts"],
    deps = [
        "//core/accounting",
        "//core/cm",
        "//core/connection",
        "//core/datapath",
        "//core/device",
        "//core/direct",
        "//core/host",
        "//core/runtime",
        "//core/types",
    ],
)
