# Reads the files of the field's RDMA simulators.
load("//tools/build:folder.bzl", "folder_library")

folder_library(
    name = "field",
    visibility = ["//:sim_parts"],
    deps = [
        "//backends/sim/fabric",
        "//core/types",
        "//ffo/base/names",
        "//ffo/policy",
        "//third_party:fmt",
    ],
)
