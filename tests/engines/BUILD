filegroup(
    name = "podman",
    srcs = [
        "images.py",
        "podman.py",
        "//tools/harness/kubernetes",
    ],
    visibility = ["//tests:__subpackages__"],
)

# These run programs that spin, so each has the machine to itself.
EXCLUSIVE = [
    "containers_test.py",
    "docker_test.py",
    "manual_test.py",
]

# Container engines and the packages.
[
    sh_test(
        name = file[:-len(".py")],
        size = "large",
        srcs = ["//tests/system:pytest.sh"],
        args = ["$(rootpath %s)" % file],
        data = glob(["*.py"]) + [
            "//docs:engines.md",
            "//tests/system:support",
            "//tools/harness/kubernetes",
            "//tools/packaging",
        ],
        tags = ["manual"] + (["exclusive"] if file in EXCLUSIVE else []),
    )
    for file in glob(["*_test.py"])
]
