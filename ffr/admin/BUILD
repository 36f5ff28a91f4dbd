package(default_visibility = ["//:backend_users"])

cc_library(
    name = "protocol",
    srcs = [
        "host_folder.cc",
        "protocol.cc",
    ],
    hdrs = [
        "host_folder.h",
        "protocol.h",
        "settings.h",
        "settings_flags.h",
    ],
    deps = ["//ffr/os"],
)

cc_library(
    name = "client",
    srcs = ["client.cc"],
    hdrs = ["client.h"],
    deps = [
        ":protocol",
        "//third_party:json",
    ],
)
