# Rules, grants and the accounts of quotas.
load("//tools/build:folder.bzl", "folder_library")

folder_library(
    name = "policy",
    visibility = ["//:policy_users"],
    deps = [
        "//core/sched",
        "//core/types",
    ],
)
