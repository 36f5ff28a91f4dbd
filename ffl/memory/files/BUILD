# Finds the file behind a shared mapping.
load("//ffl:library_part.bzl", "library_part")

library_part(
    name = "files",
    visibility = ["//:ffl_parts"],
    deps = [
        "//core/abi",
        "//ffl/memory/move",
        "//ffl/memory/proc",
        "//ffl/runtime",
    ],
)
