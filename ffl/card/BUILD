# The direct data path on a ConnectX: the library posts to the card's own queues, and polls them.
load("//ffl:library_part.bzl", "library_part")

library_part(
    name = "card",
    visibility = ["//:ffl_parts"],
    deps = [
        "//core/abi",
        "//ffl/direct",
        "//ffl/memory",
        "//ffl/router",
        "//ffl/runtime",
        "//third_party:ibverbs_headers",
    ],
)
