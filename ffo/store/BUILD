cc_library(
    name = "store",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ),
    hdrs = glob(["*.h"]),
    visibility = [
        "//:integrators",
        "//ffo:__subpackages__",
    ],
    deps = [
        "//ffo:vocabulary",
        "//third_party:curl",
        "//third_party:json",
        "//third_party:sqlite",
    ],
)

cc_test(
    name = "store_test",
    srcs = ["store_test.cc"],
    deps = [
        ":store",
        "//third_party:gtest",
    ],
)
