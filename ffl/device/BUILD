# An open device and its queues.
load("//ffl:library_part.bzl", "library_part")

library_part(
    name = "device",
    visibility = ["//:ffl_parts"],
    deps = [
        "//core/abi",
        "//ffl/card",
        "//ffl/direct",
        "//ffl/memory",
        "//ffl/memory/relay",
        "//ffl/router",
        "//ffl/runtime",
        "//third_party:ibverbs_headers",
    ],
)
