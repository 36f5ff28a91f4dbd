# All that the library knows of the processor, which is x86-64.
load("//ffl:library_part.bzl", "library_part")

library_part(
    name = "processor",
    visibility = ["//:ffl_parts"],
)
