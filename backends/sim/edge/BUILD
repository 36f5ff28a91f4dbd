# Where the fabric meets stock ns-3: its TCP, and its pcap files.
load("//tools/build:folder.bzl", "folder_library")

folder_library(
    name = "edge",
    visibility = ["//:backend_users"],
    deps = [
        "//backends/sim/fabric",
        "//core/types",
        "//third_party:ns3_edge",
    ],
)
