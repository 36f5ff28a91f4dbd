# The Helm chart on a real cluster in namespaces. Each file has a cluster, and the machine, to itself.
[
    sh_test(
        name = file[:-len(".py")],
        size = "large",
        srcs = ["//tests/system:pytest.sh"],
        args = ["$(rootpath %s)" % file],
        data = glob(["*.py"]) + [
            "//docs:kubernetes.md",
            "//tests/system:support",
            "//tools/harness/kubernetes",
            "//tools/kubernetes:chart",
            "//tools/kubernetes:program",
            "//tools/packaging",
        ],
        tags = [
            "exclusive",
            "manual",
        ],
    )
    for file in glob(["*_test.py"])
]
