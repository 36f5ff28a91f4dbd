# Tenants' IP networks, in the kernel.
cc_library(
    name = "netlink",
    srcs = [
        "netlink.cc",
        "nftables.cc",
    ],
    hdrs = [
        "netlink.h",
        "nftables.h",
    ],
    visibility = ["//:backend_users"],
    deps = [
        "//ffo:vocabulary",
        "//ffr/os",
        "//third_party:libnl",
        "//third_party:nftables",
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
