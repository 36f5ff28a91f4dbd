exports_files(glob(["**"]))

filegroup(
    name = "packaging",
    srcs = glob(["**"]),
    visibility = ["//:integrators"],
)

genrule(
    name = "manual",
    srcs = ["//tools/freeflow"],
    outs = ["freeflow.1"],
    cmd = "$< manual >$@",
    visibility = ["//tools:__pkg__"],
)
