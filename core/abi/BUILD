# All that the library and the router must agree on: rings and control messages.
load("//tools/build:folder.bzl", "folder_library")

folder_library(
    name = "abi",
    visibility = ["//visibility:public"],
    deps = ["//core/types"],
)
