package(default_testonly = True)

cc_library(
    name = "fake_nic",
    srcs = ["fake_nic.cc"],
    hdrs = ["fake_nic.h"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//backends/soft",
        "//core:nic",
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

cc_library(
    name = "contract",
    testonly = False,
    srcs = glob(["contract_*.cc"]),
    hdrs = ["contract.h"],
    deps = [
        "//core:nic",
        "//tests:pattern",
        "//third_party:gtest",
    ],
    alwayslink = True,
)

cc_test(
    name = "backends_test",
    size = "small",
    srcs = ["backends_test.cc"],
    deps = [
        ":contract",
        ":fake_nic",
        ":pipes",
        ":roce_nics",
    ],
)

cc_test(
    name = "copy_test",
    size = "small",
    srcs = ["copy_test.cc"],
    deps = [
        "//backends/soft",
        "//tests:pattern",
        "//third_party:gtest",
    ],
)

filegroup(
    name = "fake_nic_sources",
    srcs = glob(["fake_nic.*"]),
    visibility = ["//tests:__subpackages__"],
)

# Installed, for `freeflow doctor --nic`.
cc_binary(
    name = "nic_check",
    testonly = False,
    srcs = ["nic_check.cc"],
    visibility = ["//:integrators"],
    deps = [
        ":contract",
        "//backends/soft",
        "//ffr/nics",
    ],
)

cc_library(
    name = "recorded_devices",
    hdrs = ["recorded_devices.h"],
    visibility = ["//visibility:public"],
    deps = ["//backends/verbs"],
)

# A program that links this gets it in place of libibverbs and libmlx5.
cc_library(
    name = "null_device",
    srcs = ["null_device.cc"],
    hdrs = ["null_device.h"],
    visibility = ["//:integrators"],
    deps = [
        ":recorded_devices",
        "//backends/mlx5",
    ],
    alwayslink = True,
)
