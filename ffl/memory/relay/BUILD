# Accesses memory for the router.
load("//ffl:library_part.bzl", "library_part")

library_part(
    name = "relay",
    visibility = ["//:ffl_parts"],
    deps = [
        "//core/abi",
        "//ffl/memory/proc",
        "//ffl/runtime",
    ],
)
