exports_files(["pytest.sh"])

filegroup(
    name = "support",
    testonly = True,
    srcs = glob(["*.py"]) + [
        "alerts_test.yaml",
        "pytest.sh",
        "//docs:monitoring",
        "//docs:recipes",
        "//tests/programs:peer",
        "//tests/verbs:verbs_tests",
        "//tools:tree",
        "//tools/harness",
    ],
    visibility = ["//tests:__subpackages__"],
)

# Whole programs in containers. They spin, so each file has the machine to itself.
[
    sh_test(
        name = file[:-len(".py")],
        size = "large",
        srcs = ["pytest.sh"],
        args = ["$(rootpath %s)" % file],
        data = [
            file,
            ":support",
        ],
        tags = ["exclusive"],
    )
    for file in glob(["*_test.py"])
]
