cc_library(
    name = "cluster",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ),
    hdrs = glob(["*.h"]),
    visibility = ["//ffr:__pkg__"],
    deps = [
        "//core",
        "//ffo:client",
        "//ffr:event_loop",
        "//third_party:spdlog",
    ],
)

cc_test(
    name = "cluster_test",
    size = "small",
    srcs = glob(["*_test.cc"]),
    deps = [
        ":cluster",
        "//third_party:gtest",
    ],
)
