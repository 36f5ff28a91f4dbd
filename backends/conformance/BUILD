# The contract of core/nic/nic.h as tests. tests/nic runs them on every NIC that needs no hardware.
load("//tools/build:folder.bzl", "folder_library")

package(default_visibility = ["//:integrators"])

cc_library(
    name = "pattern",
    hdrs = ["pattern.h"],
)

folder_library(
    name = "conformance",
    exclude = [
        "nic_check.cc",
        "pattern.h",
    ],
    deps = [
        ":pattern",
        "//core/nic",
        "//third_party:gtest",
    ],
    alwayslink = True,
)

# Installed, for `freeflow doctor --nic`.
cc_binary(
    name = "nic_check",
    srcs = ["nic_check.cc"],
    deps = [
        ":conformance",
        "//backends",
    ],
)
