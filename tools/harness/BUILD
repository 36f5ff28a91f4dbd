filegroup(
    name = "harness",
    srcs = glob([
        "*.py",
        "*.sh",
    ]),
    visibility = ["//:integrators"],
)
