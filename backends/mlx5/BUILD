# What a ConnectX needs beyond backends/verbs.
load("//tools/build:folder.bzl", "folder_library")

folder_library(
    name = "mlx5",
    visibility = ["//:backend_users"],
    deps = [
        "//backends/verbs",
        "//third_party:mlx5",
    ],
)
