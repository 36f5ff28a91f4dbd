cc_library(
    name = "mlx5",
    srcs = ["mlx5.cc"],
    hdrs = ["mlx5.h"],
    visibility = ["//:backend_users"],
    deps = [
        "//backends/verbs",
        "//third_party:mlx5",
    ],
)

cc_test(
    name = "mlx5_test",
    size = "small",
    srcs = ["mlx5_test.cc"],
    deps = [
        ":mlx5",
        "//tests/nic:recorded_devices",
        "//third_party:gtest",
    ],
)
