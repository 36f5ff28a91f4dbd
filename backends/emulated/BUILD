# What the NICs that are made of software share: `soft` and `sim`.
cc_library(
    name = "emulated",
    srcs = ["keys.cc"],
    hdrs = glob(["*.h"]),
    visibility = ["//backends:__subpackages__"],
    deps = ["//core:nic"],
)

# For the tests that compile their own copy under a sanitizer.
filegroup(
    name = "sources",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    visibility = ["//tests:__subpackages__"],
)
