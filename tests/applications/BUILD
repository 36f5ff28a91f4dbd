cc_binary(
    name = "ucx_connections",
    testonly = True,
    srcs = ["ucx_connections.cc"],
    deps = ["//third_party:ucx"],
)

# The blocks of docs/applications.md. They spin, so they have the machine to themselves.
sh_test(
    name = "applications_test",
    size = "enormous",
    srcs = ["//tests/system:pytest.sh"],
    args = ["tests/applications/applications_test.py"],
    data = [
        "applications_test.py",
        ":ucx_connections",
        "//docs:applications.md",
        "//tests/system:support",
        "//tools/applications",
    ],
    tags = [
        "exclusive",
        "manual",
    ],
)
