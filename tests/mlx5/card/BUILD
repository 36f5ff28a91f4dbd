# A model of ConnectX cards and their kernel driver, to preload under the stock libmlx5.
load("//tools/build:folder.bzl", "folder_binary")

folder_binary(
    name = "libmodel_card.so",
    testonly = True,
    linkshared = True,
    visibility = ["//:integrators"],
    deps = [
        "//third_party:ibverbs_headers",
        "//third_party:json",
    ],
)
