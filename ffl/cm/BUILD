# Answers the commands that librdmacm sends to the kernel.
load("//ffl:library_part.bzl", "library_part")

library_part(
    name = "cm",
    visibility = ["//:ffl_parts"],
    deps = [
        "//core/abi",
        "//core/types",
        "//ffl/direct",
        "//ffl/router",
        "//ffl/runtime",
    ],
)
