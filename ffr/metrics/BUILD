# What both daemons use to serve metrics and health checks.
cc_library(
    name = "metrics",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//:orchestrator_users"],
    deps = [
        "//ffr/admin:protocol",
        "//third_party:civetweb",
        "//third_party:prometheus",
    ],
)
