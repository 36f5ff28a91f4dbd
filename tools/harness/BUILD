filegroup(
    name = "harness",
    srcs = glob(["*.py"]),
    visibility = ["//:integrators"],
)
