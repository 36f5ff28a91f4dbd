load("//tools:one_unit.bzl", "one_unit")

cc_library(
    name = "event_loop",
    srcs = ["event_loop.cc"],
    hdrs = [
        "event_loop.h",
        "ticker.h",
    ],
    visibility = [":__subpackages__"],
    deps = [
        "//core:nic",
        "//ffr/os",
    ],
)

one_unit(
    name = "router",
    rule = "cc_library",
    srcs = glob(
        ["*.cc"],
        exclude = [
            "event_loop.cc",
            "main.cc",
            "*_test.cc",
        ],
    ),
    hdrs = glob(
        ["*.h"],
        exclude = [
            "event_loop.h",
            "ticker.h",
        ],
    ),
    linkopts = ["-pthread"],
    deps = [
        ":event_loop",
        "//backends/soft",
        "//core",
        "//ffr/admin:client",
        "//ffr/admin:daemon",
        "//ffr/cluster",
        "//ffr/metrics",
        "//ffr/net:overlay",
        "//ffr/nics",
        "//ffr/os",
        "//ffr/peers",
        "//third_party:json",
        "//third_party:spdlog",
    ],
)

cc_binary(
    name = "ffr",
    srcs = ["main.cc"],
    visibility = ["//:integrators"],
    deps = [":router"],
)

cc_test(
    name = "router_test",
    size = "small",
    srcs = glob(["*_test.cc"]),
    deps = [
        ":router",
        "//third_party:gtest",
    ],
)
