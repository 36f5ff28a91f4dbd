# A RoCE NIC and fabric on ns-3.
load("//tools/build:folder.bzl", "folder_library")

folder_library(
    name = "sim",
    visibility = ["//:backend_users"],
    deps = [
        "//backends/emulated",
        "//core/nic",
        "//core/types",
        "//third_party:ns3",
    ],
)
