cc_library(
    name = "seeds",
    hdrs = ["seeds.h"],
    visibility = [":__subpackages__"],
    deps = ["//third_party:gtest"],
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

sh_test(
    name = "count_tests_test",
    size = "small",
    srcs = ["//tests/system:pytest.sh"],
    args = ["tests/count_tests_test.py"],
    data = [
        "count_tests_test.py",
        "expected_skips.txt",
        "//tools:count_tests.py",
    ],
)
