# Shares a range of memory with the router.
load("//ffl:library_part.bzl", "library_part")

library_part(
    name = "memory",
    visibility = ["//:ffl_parts"],
    deps = [
        "//ffl/memory/arena",
        "//ffl/memory/files",
        "//ffl/memory/fork",
        "//ffl/memory/hold",
        "//ffl/runtime",
    ],
)
