# The links and switches of a RoCE fabric.
load("//tools/build:folder.bzl", "folder_library")

folder_library(
    name = "fabric",
    visibility = ["//:backend_users"],
    deps = [
        "//backends/sim/include",
        "//backends/sim/schemes",
        "//core/nic",
        "//core/types",
        "//third_party:ns3",
    ],
)
