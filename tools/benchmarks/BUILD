cc_binary(
    name = "memcpy_rate",
    srcs = ["memcpy_rate.cc"],
)

[
    cc_binary(
        name = name,
        testonly = True,
        srcs = [name + ".cc"],
        deps = ["//tests/verbs:endpoint"],
    )
    for name in [
        "many_qps",
        "registration",
    ]
]
