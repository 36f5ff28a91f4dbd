cc_library(
    name = "pattern",
    hdrs = ["pattern.h"],
    visibility = [":__subpackages__"],
)

cc_library(
    name = "seeds",
    hdrs = ["seeds.h"],
    visibility = [":__subpackages__"],
    deps = ["//third_party:gtest"],
)

exports_files(
    ["pattern.h"],
    visibility = [":__subpackages__"],
)

config_setting(
    name = "thread_sanitizer",
    define_values = {"sanitizer": "thread"},
    visibility = [":__subpackages__"],
)

sh_binary(
    name = "under_sanitizer",
    srcs = ["under_sanitizer.sh"],
)
