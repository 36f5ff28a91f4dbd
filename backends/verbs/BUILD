load("//tools:one_unit.bzl", "one_unit")

PUBLIC_HEADERS = [
    "facts.h",
    "plan.h",
    "verbs_nic.h",
]

one_unit(
    name = "verbs",
    rule = "cc_library",
    srcs = glob(
        [
            "*.cc",
            "*.h",
        ],
        exclude = PUBLIC_HEADERS,
    ),
    hdrs = PUBLIC_HEADERS,
    linkopts = ["-pthread"],
    visibility = ["//:nic_interface_users"],
    deps = [
        "//core:nic",
        "//third_party:ibverbs",
        "//third_party:rdmacm",
    ],
)
