# What `freeflow sim run` asks of the simulator.
load("//tools/build:folder.bzl", "folder_library")

folder_library(
    name = "request",
    visibility = ["//:sim_parts"],
    deps = ["//third_party:json"],
)
