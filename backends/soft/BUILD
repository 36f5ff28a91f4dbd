load("//tools:one_unit.bzl", "one_unit")

PUBLIC_HEADERS = [
    "cache_bypass.h",
    "copy.h",
    "fabric.h",
    "frame.h",
    "soft_nic.h",
    "stream.h",
    "transfer.h",
]

one_unit(
    name = "soft",
    rule = "cc_library",
    srcs = glob(
        [
            "*.cc",
            "*.h",
        ],
        exclude = PUBLIC_HEADERS,
    ),
    hdrs = PUBLIC_HEADERS,
    visibility = ["//:backend_users"],
    deps = [
        "//backends/emulated",
        "//core:nic",
    ],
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
