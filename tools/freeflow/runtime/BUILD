# `freeflow run`, and the supervisor that stays beside its command.
load("//tools/build:folder.bzl", "folder_library")

folder_library(
    name = "runtime",
    visibility = ["//tools:__subpackages__"],
    deps = [
        "//core/types",
        "//ffo/base/host",
        "//ffo/base/names",
        "//ffo/base/os",
        "//ffo/client",
        "//third_party:fmt",
        "//tools/freeflow/container",
        "//tools/freeflow/host",
        "//tools/freeflow/migration",
        "//tools/freeflow/vm/link",
    ],
)
