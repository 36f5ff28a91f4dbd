cc_binary(
    name = "ffo",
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
