# The direct data path on a ConnectX: the library posts to the card's own queues, and polls them.
load("//ffl:library_part.bzl", "library_part")

cc_library(
    name = "wqes",
    hdrs = ["wqes.h"],
    visibility = ["//:integrators"],
    deps = [
        "//core/abi",
        "//third_party:ibverbs_headers",
    ],
)

library_part(
    name = "card",
    exclude = ["wqes.h"],
    visibility = ["//:ffl_parts"],
    deps = [
        ":wqes",
        "//ffl/direct",
        "//ffl/memory",
        "//ffl/router",
        "//ffl/runtime",
    ],
)
