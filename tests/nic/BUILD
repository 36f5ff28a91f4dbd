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
    name = "contract",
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
    ],
)

filegroup(
    name = "fake_nic_sources",
    srcs = glob(["fake_nic.*"]),
    visibility = ["//tests:__subpackages__"],
)
