cc_library(
    name = "router",
    srcs = glob(
        ["*.cc"],
        exclude = [
            "main.cc",
            "*_test.cc",
        ],
    ),
    hdrs = glob(["*.h"]),
    linkopts = ["-pthread"],
    deps = [
        "//backends/soft",
        "//core",
        "//ffr/admin:protocol",
        "//ffr/os",
        "//third_party:json",
        "//third_party:spdlog",
    ],
)

cc_binary(
    name = "ffr",
    srcs = ["main.cc"],
    visibility = ["//:integrators"],
    deps = [
        ":router",
        "//third_party:cli11",
    ],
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
