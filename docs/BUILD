# The tests and the benchmarks run these.
filegroup(
    name = "recipes",
    srcs = ["recipes.md"] + glob(["examples/*"]),
    visibility = ["//:integrators"],
)
