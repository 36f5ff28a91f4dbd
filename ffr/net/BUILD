# Netlink and nftables.
load("//tools/build:folder.bzl", "folder_library")

folder_library(
    name = "net",
    visibility = ["//:ffr_parts"],
    deps = [
        "//core/types",
        "//ffo/base/names",
        "//ffo/base/os",
        "//third_party:libnl",
        "//third_party:nftables",
    ],
)
