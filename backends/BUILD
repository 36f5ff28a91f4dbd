# The table of backends.
load("//tools/build:folder.bzl", "folder_library")

folder_library(
    name = "backends",
    visibility = ["//:backend_users"],
    deps = [
        "//backends/interface",
        "//backends/mlx5",
        "//backends/rxe",
        "//backends/soft",
    ],
)
