cc_binary(
    name = "memcpy_rate",
    srcs = ["memcpy_rate.cc"],
)
