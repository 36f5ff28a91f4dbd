# The stores: SQLite and etcd.
load("//tools/build:folder.bzl", "folder_library")

folder_library(
    name = "store",
    test_size = "medium",
    visibility = ["//:ffo_parts"],
    deps = [
        "//core/types",
        "//ffo/base/names",
        "//ffo/base/os",
        "//third_party:curl",
        "//third_party:fmt",
        "//third_party:json",
        "//third_party:openssl",
        "//third_party:sqlite",
    ],
)
