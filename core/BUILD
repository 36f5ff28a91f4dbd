load("//tools:one_unit.bzl", "one_unit")

cc_library(
    name = "vocabulary",
    hdrs = [
        "addresses.h",
        "cm_terms.h",
        "ids.h",
        "verbs.h",
    ],
    visibility = [
        "//:abi_users",
        "//ffo:__subpackages__",
    ],
)

cc_library(
    name = "rules",
    srcs = ["rules.cc"],
    hdrs = ["rules.h"],
    visibility = [
        "//:core_users",
        "//ffo:__subpackages__",
    ],
    deps = [":vocabulary"],
)

# All that a backend may see.
cc_library(
    name = "nic",
    srcs = ["relay.cc"],
    hdrs = [
        "clock.h",
        "looped_datagrams.h",
        "memory_loss.h",
        "nic.h",
        "relay.h",
    ],
    visibility = ["//:nic_interface_users"],
    deps = [
        ":vocabulary",
        "//core/abi",
    ],
)

SCHEDULING_HEADERS = [
    "fair_share.h",
    "limiter.h",
    "policies.h",
    "scheduling_policy.h",
    "stopwatch.h",
    "terms.h",
    "token_bucket.h",
]

SCHEDULING_SOURCES = [
    "fair_share.cc",
    "indexed_heap.h",
    "policies.cc",
    "round_robin.h",
    "share.h",
]

cc_library(
    name = "scheduling",
    srcs = SCHEDULING_SOURCES,
    hdrs = SCHEDULING_HEADERS,
    visibility = ["//:core_users"],
    deps = [":nic"],
)

PUBLIC_HEADERS = [
    "checkpoint.h",
    "container_report.h",
    "grants.h",
    "host.h",
    "move.h",
    "peer_message.h",
    "qp_state.h",
    "refusal.h",
    "request_parser.h",
    "shard.h",
    "shared_memory.h",
]

one_unit(
    name = "core",
    rule = "cc_library",
    srcs = glob(
        [
            "*.cc",
            "*.h",
        ],
        exclude = PUBLIC_HEADERS + SCHEDULING_HEADERS + SCHEDULING_SOURCES + [
            "*_test.cc",
            "addresses.h",
            "clock.h",
            "cm_terms.h",
            "ids.h",
            "looped_datagrams.h",
            "memory_loss.h",
            "nic.h",
            "relay.*",
            "rules.*",
            "verbs.h",
        ],
    ),
    hdrs = PUBLIC_HEADERS,
    visibility = ["//:core_users"],
    deps = [
        ":nic",
        ":rules",
        ":scheduling",
        "//core/abi",
    ],
)

# For the tests that compile their own copy under a sanitizer.
filegroup(
    name = "sources",
    srcs = glob(
        [
            "*.cc",
            "*.h",
        ],
        exclude = ["*_test.cc"],
    ),
    visibility = ["//tests:__subpackages__"],
)

cc_test(
    name = "core_test",
    size = "small",
    srcs = glob(["*_test.cc"]),
    deps = [
        ":core",
        "//third_party:gtest",
    ],
)
