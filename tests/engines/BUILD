filegroup(
    name = "podman",
    srcs = [
        "images.py",
        "podman.py",
    ],
    visibility = ["//tests:__subpackages__"],
)

# Container engines, the packages and Kubernetes. Only programs that spin need the machine alone.
[
    sh_test(
        name = file[:-len(".py")],
        size = "large",
        srcs = ["//tests/system:pytest.sh"],
        args = ["$(rootpath %s)" % file],
        data = glob(["*.py"]) + [
            "//tests/system:support",
            "//tools/kubernetes",
            "//tools/packaging",
        ],
        tags = ["manual"] + (["exclusive"] if file == "containers_test.py" else []),
    )
    for file in glob(["*_test.py"])
]
