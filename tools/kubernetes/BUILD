# The node agent in Go, and the Helm chart. Go's own tool builds and caches the code, so nothing else
# depends on these targets, and FreeFlow builds without Go.

MODULE = glob([
    "**/*.go",
    "go.*",
]) + [
    "with-go",
    "//ffo/client:api.proto",
    "//ffo/client:records.proto",
]

filegroup(
    name = "chart",
    srcs = glob(["chart/**"]) + ["Containerfile"],
    visibility = ["//:integrators"],
)

genrule(
    name = "program",
    srcs = MODULE,
    outs = ["kubernetes"],
    cmd = "$(location with-go) go build -ldflags=-s -o $$PWD/$@ .",
    executable = True,
    local = True,
    tags = ["manual"],
    visibility = ["//:integrators"],
)

sh_test(
    name = "go_test",
    size = "large",
    srcs = ["with-go"],
    args = ["./run-tests"],
    data = MODULE + [
        "run-tests",
        # So that the packages are compiled once.
        ":program",
    ],
    tags = [
        "local",
        "manual",
    ],
)
