# Posts WQEs and polls CQEs.
load("//ffl:library_part.bzl", "library_part")

library_part(
    name = "datapath",
    visibility = ["//:ffl_parts"],
    deps = [
        "//ffl/device",
        "//third_party:ibverbs_headers",
    ],
)
