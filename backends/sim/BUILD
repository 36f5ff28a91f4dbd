load("//tools:one_unit.bzl", "one_unit")

one_unit(
    name = "sim",
    rule = "cc_library",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    visibility = [
        "//:integrators",
        "//sim:__subpackages__",
    ],
    deps = [
        "//backends/emulated",
        "//core:nic",
        "//third_party:ns3",
    ],
)
