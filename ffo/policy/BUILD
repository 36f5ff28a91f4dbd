cc_library(
    name = "policy",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ),
    hdrs = glob(["*.h"]),
    visibility = [
        "//:integrators",
        "//sim:__subpackages__",
    ],
    deps = [
        "//ffo:client",
        "//third_party:json",
        "//third_party:yaml",
    ],
)

cc_test(
    name = "policy_test",
    size = "small",
    srcs = glob(["*_test.cc"]),
    deps = [
        ":policy",
        "//third_party:gtest",
    ],
)
