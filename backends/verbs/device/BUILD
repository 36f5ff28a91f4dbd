# Finding and opening verbs devices, and owning their objects.
load("//tools/build:folder.bzl", "folder_library")

folder_library(
    name = "device",
    visibility = ["//:backend_users"],
    deps = [
        "//backends/interface",
        "//ffo/base/os",
        "//third_party:ibverbs",
    ],
)
