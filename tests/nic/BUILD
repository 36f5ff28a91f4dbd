package(default_testonly = True)

cc_library(
    name = "fake_nic",
    srcs = ["fake_nic.cc"],
    hdrs = ["fake_nic.h"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//backends/soft",
        "//core/nic",
    ],
)

cc_library(
    name = "pipes",
    srcs = ["pipes.cc"],
    hdrs = ["pipes.h"],
    visibility = ["//tests:__subpackages__"],
    deps = ["//backends/soft"],
)

cc_library(
    name = "roce_nics",
    hdrs = ["roce_nics.h"],
    visibility = ["//tests:__subpackages__"],
    deps = ["//backends/sim"],
)

cc_test(
    name = "backends_test",
    size = "small",
    srcs = ["backends_test.cc"],
    deps = [
        ":fake_nic",
        ":pipes",
        ":roce_nics",
        "//backends/conformance",
    ],
)

cc_test(
    name = "copy_test",
    size = "small",
    srcs = ["copy_test.cc"],
    deps = [
        "//backends/conformance:pattern",
        "//backends/engine",
        "//third_party:gtest",
    ],
)

# A program that links this gets it in place of libibverbs and libmlx5.
cc_library(
    name = "null_device",
    srcs = ["null_device.cc"],
    hdrs = ["null_device.h"],
    visibility = ["//:integrators"],
    deps = ["//backends/mlx5"],
    alwayslink = True,
)
