cc_binary(
    name = "freeflow",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    visibility = ["//tools:__pkg__"],
    deps = [
        "//core/abi",
        "//ffo:client",
        "//ffo/policy",
        "//ffr/admin:client",
        "//ffr/net:netlink",
        "//ffr/nics",
        "//ffr/os",
        "//third_party:cli11",
        "//third_party:fmt",
        "//third_party:json",
    ],
)
