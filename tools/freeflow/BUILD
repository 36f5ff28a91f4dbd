# The `freeflow` command.
load("//tools/build:folder.bzl", "folder_binary")

folder_binary(
    name = "freeflow",
    visibility = ["//:integrators"],
    deps = [
        "//ffo/base/host",
        "//third_party:cli11",
        "//tools/freeflow/commands",
        "//tools/freeflow/engines",
        "//tools/freeflow/host",
        "//tools/freeflow/launch",
        "//tools/freeflow/migration",
        "//tools/freeflow/runtime",
        "//tools/freeflow/vm/agent",
        "//tools/freeflow/vm/machine",
    ],
)
