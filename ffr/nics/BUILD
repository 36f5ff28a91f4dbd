cc_library(
    name = "nics",
    srcs = ["nic_name.cc"],
    hdrs = ["nic_name.h"],
    visibility = ["//:backend_users"],
    deps = [
        "//backends/mlx5",
        "//backends/rxe",
        "//ffr/os",
    ],
)
