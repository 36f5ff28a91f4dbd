# What a request does at its responder. The soft NIC and the library's direct path both run it.
load("//tools/build:folder.bzl", "folder_library")

folder_library(
    name = "engine",
    visibility = [
        "//:backend_users",
        "//ffl/direct:__pkg__",
    ],
    deps = ["//core/nic"],
)
