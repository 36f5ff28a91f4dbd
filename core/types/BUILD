# Identifiers, addresses, times, the constants of verbs and RDMA-CM, and the error type.
load("//tools/build:folder.bzl", "folder_library")

folder_library(
    name = "types",
    visibility = ["//visibility:public"],
    deps = ["//third_party:expected"],
)
