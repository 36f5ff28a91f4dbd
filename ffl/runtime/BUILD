# What the library uses in place of libc where it must not call the program.
load("//ffl:library_part.bzl", "library_part")

library_part(
    name = "runtime",
    visibility = ["//:ffl_parts"],
    deps = [
        "//core/abi",
        "//ffl/processor",
    ],
)
