cc_library(
    name = "rxe",
    srcs = ["rxe.cc"],
    hdrs = ["rxe.h"],
    visibility = ["//:backend_users"],
    deps = ["//backends/verbs"],
)
