# The file of moved pages.
load("//ffl:library_part.bzl", "library_part")

library_part(
    name = "arena",
    visibility = ["//:ffl_parts"],
    deps = [
        "//ffl/memory/move",
        "//ffl/memory/proc",
        "//ffl/runtime",
    ],
)
