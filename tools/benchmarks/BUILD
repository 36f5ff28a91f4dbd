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
        "connections",
        "many_qps",
        "neighbour",
        "posting",
        "registration",
    ]
]

cc_binary(
    name = "verbs_path",
    testonly = True,
    srcs = [
        "counted_writes.h",
        "verbs_path.cc",
    ],
    deps = ["//tests/sim:null_cluster"],
)

cc_binary(
    name = "mlx5_path",
    testonly = True,
    srcs = [
        "counted_writes.h",
        "mlx5_path.cc",
    ],
    data = ["//tests/mlx5/card:libmodel_card.so"],
    deps = [
        "//backends/mlx5",
        "//backends/verbs",
        "//tests/sim:cluster",
    ],
)

cc_binary(
    name = "ns3_udp",
    srcs = ["ns3_udp.cc"],
    deps = [
        "//sim/scenario",
        "//third_party:ns3_internet",
    ],
)
