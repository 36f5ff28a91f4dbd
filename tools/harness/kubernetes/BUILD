filegroup(
    name = "kubernetes",
    srcs = glob([
        "*.py",
        "*.sh",
    ]),
    visibility = ["//:integrators"],
)
