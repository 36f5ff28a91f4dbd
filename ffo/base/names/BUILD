# Names, addresses and secrets.
load("//tools/build:folder.bzl", "folder_library")

folder_library(
    name = "names",
    visibility = ["//:base_users"],
    deps = [
        "//core/policy",
        "//core/types",
        "//ffo/base/os",
        "//third_party:fmt",
        "//third_party:openssl",
    ],
)
