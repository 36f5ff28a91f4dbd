exports_files(glob(["*"]))

filegroup(
    name = "kubernetes",
    srcs = glob(["*.py"]),
    visibility = ["//:integrators"],
)
