# The connection to the router.
load("//ffl:library_part.bzl", "library_part")

library_part(
    name = "router",
    visibility = ["//:ffl_parts"],
    deps = [
        "//core/abi",
        "//ffl/memory/arena",
        "//ffl/memory/hold",
        "//ffl/memory/relay",
        "//ffl/runtime",
    ],
)
