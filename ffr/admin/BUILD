package(default_visibility = ["//:orchestrator_users"])

cc_library(
    name = "protocol",
    srcs = [
        "host_folder.cc",
        "listen_address.cc",
        "protocol.cc",
        "settings.cc",
        "state_folder.cc",
    ],
    hdrs = [
        "host_folder.h",
        "listen_address.h",
        "protocol.h",
        "settings.h",
        "settings_flags.h",
        "state_folder.h",
    ],
    deps = [
        "//ffo:vocabulary",
        "//ffr/os",
    ],
)

cc_library(
    name = "daemon",
    srcs = ["daemon.cc"],
    hdrs = ["daemon.h"],
    deps = [
        ":protocol",
        "//third_party:cli11",
        "//third_party:spdlog",
        "//third_party:systemd",
    ],
)

cc_library(
    name = "client",
    srcs = [
        "attachment.cc",
        "client.cc",
    ],
    hdrs = [
        "attachment.h",
        "client.h",
    ],
    deps = [
        ":protocol",
        "//third_party:json",
    ],
)
