# The functions that replace libc's, and ibv_malloc().
load("//ffl:library_part.bzl", "library_part")

library_part(
    name = "interpose",
    visibility = ["//:ffl_parts"],
    deps = [
        "//core/abi",
        "//ffl/cm",
        "//ffl/device",
        "//ffl/include",
        "//ffl/memory",
        "//ffl/memory/arena",
        "//ffl/memory/files",
        "//ffl/memory/fork",
        "//ffl/memory/hold",
        "//ffl/memory/move",
        "//ffl/memory/relay",
        "//ffl/netlink",
        "//ffl/runtime",
        "//ffl/uverbs",
    ],
)
