load("//tools:one_unit.bzl", "one_unit")

one_unit(
    name = "ffo",
    rule = "cc_binary",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    linkopts = ["-pthread"],
    visibility = ["//:integrators"],
    deps = [
        "//ffo:client",
        "//ffo/store",
        "//ffr/admin:daemon",
        "//ffr/metrics",
    ],
)
