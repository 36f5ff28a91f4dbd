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

genrule(
    name = "deb",
    testonly = True,
    srcs = [
        ":packaging",
        "//tools:tree",
    ],
    outs = ["freeflow.deb"],
    cmd = "tools/packaging/assemble $(BINDIR)/tools/installed $(@D)/out && mv $(@D)/out/*.deb $@",
    visibility = ["//:integrators"],
)
