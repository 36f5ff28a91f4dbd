# The simulator reads a policy through this too, so that it means the same there.
cc_library(
    name = "entitlements",
    srcs = ["entitlements.cc"],
    hdrs = ["entitlements.h"],
    visibility = ["//:core_users"],
    deps = [
        "//core",
        "//ffo:client",
    ],
)

cc_library(
    name = "cluster",
    srcs = [
        "directory.cc",
        "follower.cc",
    ],
    hdrs = [
        "directory.h",
        "follower.h",
    ],
    visibility = ["//ffr:__pkg__"],
    deps = [
        ":entitlements",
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
