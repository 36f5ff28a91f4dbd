# The tests and the benchmarks run these.
filegroup(
    name = "recipes",
    srcs = ["recipes.md"] + glob(["examples/**"]),
    visibility = ["//:integrators"],
)

filegroup(
    name = "monitoring",
    srcs = ["metrics.md"] + glob(["monitoring/*"]),
    visibility = ["//:integrators"],
)

exports_files(glob([
    "*.md",
    "monitoring/*",
]))
