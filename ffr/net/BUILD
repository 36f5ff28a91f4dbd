# Tenants' IP networks, in the kernel.
cc_library(
    name = "netlink",
    srcs = ["netlink.cc"],
    hdrs = ["netlink.h"],
    visibility = ["//:backend_users"],
    deps = [
        "//ffo:vocabulary",
        "//ffr/os",
        "//third_party:libnl",
    ],
)

cc_library(
    name = "overlay",
    srcs = ["overlay.cc"],
    hdrs = ["overlay.h"],
    visibility = ["//ffr:__pkg__"],
    deps = [
        ":netlink",
        "//ffr:event_loop",
        "//third_party:spdlog",
    ],
)
