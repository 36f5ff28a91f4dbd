filegroup(
    name = "files",
    testonly = True,
    srcs = glob(["*.py"]),
    visibility = ["//tests:__subpackages__"],
)

# Stock programs above verbs, on one host and on two. They spin, so they have the machine to
# themselves.
[
    sh_test(
        name = file[:-len(".py")],
        size = "large",
        srcs = ["//tests/system:pytest.sh"],
        args = ["tests/middleware/" + file],
        data = [
            ":files",
            "//tests/system:support",
        ],
        tags = [
            "exclusive",
            "manual",
        ],
    )
    for file in glob(["*_test.py"])
]

sh_test(
    name = "direct_test",
    size = "large",
    srcs = ["//tests/system:pytest.sh"],
    args = [
        "tests/middleware",
        "tests/system/every_byte_test.py",
        "tests/system/restart_test.py",
        "tests/system/stock_programs_test.py",
    ],
    data = [
        ":files",
        "//tests/system:support",
    ],
    env = {"TEST_DATAPATH": "direct"},
    tags = [
        "exclusive",
        "manual",
    ],
)
