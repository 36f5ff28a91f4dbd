# The simulator.
load("//tools/build:folder.bzl", "folder_binary")

exports_files(
    glob(["studies/*"]),
    visibility = ["//:integrators"],
)

filegroup(
    name = "all_studies",
    srcs = glob(["studies/*"]),
    visibility = ["//:integrators"],
)

folder_binary(
    name = "simulator",
    visibility = ["//:integrators"],
    deps = [
        "//backends/sim/schemes",
        "//core/types",
        "//ffo/base/os",
        "//sim/results",
        "//sim/scenario",
        "//third_party:fmt",
    ],
)
