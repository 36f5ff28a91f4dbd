load("//tools/build:folder.bzl", "one_unit")

package(default_testonly = True)

cc_library(
    name = "endpoint",
    srcs = ["endpoint.cc"],
    hdrs = ["endpoint.h"],
    visibility = ["//:integrators"],
    deps = ["//third_party:ibverbs"],
)

cc_library(
    name = "fixtures",
    hdrs = [
        "fixture.h",
        "io.h",
        "memory_fixture.h",
    ],
    deps = [
        ":endpoint",
        "//backends/conformance:pattern",
        "//tests:seeds",
        "//third_party:aio",
        "//third_party:gtest",
        "//third_party:uring",
    ],
)

# These use nothing of FreeFlow.
one_unit(
    name = "verbs_tests",
    rule = "cc_binary",
    srcs = glob(
        ["*_test.cc"],
        exclude = [
            "cm_command_test.cc",
            "library_test.cc",
            "scale_test.cc",
        ],
    ),
    visibility = ["//tests:__subpackages__"],
    deps = [
        ":fixtures",
        "//third_party:rdmacm",
    ],
)

# The memory tests in a program that is built with AddressSanitizer.
ADDRESS_SANITIZER = select({
    "//tests:thread_sanitizer": [],
    "//conditions:default": ["-fsanitize=address"],
})

one_unit(
    name = "sanitized_tests",
    rule = "cc_binary",
    srcs = [
        "fork_test.cc",
        "neighbour_test.cc",
        "private_memory_test.cc",
        "shared_memory_test.cc",
    ],
    copts = ADDRESS_SANITIZER + [
        "-O0",
        "-U_FORTIFY_SOURCE",
    ],
    linkopts = ADDRESS_SANITIZER,
    visibility = ["//tests:__subpackages__"],
    deps = [":fixtures"],
)

cc_binary(
    name = "library_tests",
    srcs = [
        "cm_command_test.cc",
        "library_test.cc",
    ],
    visibility = ["//tests:__subpackages__"],
    deps = [
        ":fixtures",
        "//ffl:ibv_malloc",
    ],
)

cc_binary(
    name = "scale_tests",
    srcs = ["scale_test.cc"],
    deps = [":fixtures"],
)

[
    sh_test(
        name = name + "_test",
        srcs = ["in_container.sh"],
        args = ["$(rootpath :%s_tests)" % name],
        data = [
            ":%s_tests" % name,
            "//tools:tree",
        ],
        tags = ["cpu:2"] + (["manual"] if name == "scale" else []),
    )
    for name in [
        "verbs",
        "library",
        "sanitized",
        "scale",
    ]
]

sh_test(
    name = "direct_test",
    srcs = ["in_container.sh"],
    args = ["$(rootpath :verbs_tests)"],
    data = [
        ":verbs_tests",
        "//tools:tree",
    ],
    env = {"TEST_DATAPATH": "direct"},
    tags = ["cpu:2"],
)

exports_files(
    ["in_container.sh"],
    visibility = ["//tests:__subpackages__"],
)
