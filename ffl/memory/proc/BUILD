# What /proc says of the address space.
load("//ffl:library_part.bzl", "library_part")

library_part(
    name = "proc",
    visibility = ["//:ffl_parts"],
    deps = ["//ffl/runtime"],
)
