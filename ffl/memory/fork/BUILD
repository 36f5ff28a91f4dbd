# Gives a forked child its own copy of the moved pages.
load("//ffl:library_part.bzl", "library_part")

library_part(
    name = "fork",
    visibility = ["//:ffl_parts"],
    deps = [
        "//ffl/memory/arena",
        "//ffl/memory/hold",
        "//ffl/memory/move",
        "//ffl/processor",
        "//ffl/runtime",
    ],
)
