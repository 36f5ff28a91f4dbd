cc_binary(
    name = "freeflow",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    visibility = ["//tools:__pkg__"],
    deps = [
        "//core/abi",
        "//ffr/admin:client",
        "//ffr/nics",
        "//ffr/os",
        "//third_party:cli11",
        "//third_party:fmt",
        "//third_party:json",
        "//third_party:libnl",
    ],
)
