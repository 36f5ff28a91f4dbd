# The direct data path on the soft NIC: the library carries out requests in its peers' memory.
load("//ffl:library_part.bzl", "library_part")

library_part(
    name = "direct",
    visibility = ["//:ffl_parts"],
    deps = [
        "//backends/engine",
        "//core/abi",
        "//ffl/memory",
        "//ffl/router",
        "//ffl/runtime",
    ],
)
