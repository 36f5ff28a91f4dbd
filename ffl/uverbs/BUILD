# Answers the commands that libibverbs sends to the kernel.
load("//ffl:library_part.bzl", "library_part")

library_part(
    name = "uverbs",
    visibility = ["//:ffl_parts"],
    deps = [
        "//core/abi",
        "//core/types",
        "//ffl/cm",
        "//ffl/datapath",
        "//ffl/device",
        "//ffl/runtime",
        "//third_party:ibverbs_headers",
    ],
)
