load("//tools:one_unit.bzl", "one_unit")

one_unit(
    name = "freeflow",
    rule = "cc_binary",
    srcs = glob([
        "**/*.cc",
        "**/*.h",
    ]),
    visibility = ["//tools:__subpackages__"],
    deps = [
        "//core/abi",
        "//ffo:client",
        "//ffo/policy",
        "//ffr/admin:client",
        "//ffr/net:netlink",
        "//ffr/nics",
        "//ffr/os",
        "//sim:request",
        "//third_party:cli11",
        "//third_party:fmt",
        "//third_party:json",
    ],
)
