# The state machine of a migration, and the checkpoint.
load("//tools/build:folder.bzl", "folder_library")

folder_library(
    name = "migration",
    visibility = ["//:core_users"],
    deps = [
        "//core/abi",
        "//core/cm",
        "//core/connection",
        "//core/datapath",
        "//core/device",
        "//core/host",
        "//core/runtime",
        "//core/sched",
        "//core/types",
        "//core/verbs",
    ],
)
