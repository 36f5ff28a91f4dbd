# Moves pages into a file and back.
load("//ffl:library_part.bzl", "library_part")

library_part(
    name = "move",
    visibility = ["//:ffl_parts"],
    deps = [
        "//ffl/memory/hold",
        "//ffl/memory/proc",
        "//ffl/runtime",
    ],
)
