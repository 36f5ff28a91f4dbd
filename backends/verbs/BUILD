# A NIC on any verbs device.
load("//tools/build:folder.bzl", "folder_library")

folder_library(
    name = "verbs",
    visibility = ["//:backend_users"],
    deps = [
        "//backends/interface",
        "//backends/verbs/device",
        "//core/nic",
        "//core/types",
        "//ffo/base/os",
        "//third_party:ibverbs",
        "//third_party:rdmacm",
    ],
)
