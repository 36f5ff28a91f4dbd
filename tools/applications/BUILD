filegroup(
    name = "applications",
    srcs = ["install"] + glob(["*.py"]),
    visibility = ["//:integrators"],
)
