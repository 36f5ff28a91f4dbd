# Programs that the system tests run in containers.
cc_binary(
    name = "peer",
    testonly = True,
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//backends/conformance:pattern",
        "//ffl/card:wqes",
        "//tests/verbs:endpoint",
        "//third_party:rdmacm",
    ],
)
