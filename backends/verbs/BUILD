PUBLIC_HEADERS = [
    "facts.h",
    "plan.h",
    "verbs_nic.h",
]

cc_library(
    name = "verbs",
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
