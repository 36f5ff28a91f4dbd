# Answers what `rdma` of iproute2 asks the kernel.
load("//ffl:library_part.bzl", "library_part")

library_part(
    name = "netlink",
    visibility = ["//:ffl_parts"],
    deps = [
        "//core/abi",
        "//ffl/runtime",
    ],
)
