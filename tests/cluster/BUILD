# Hosts in network namespaces, with etcd. Their programs spin, so each file has the machine to itself.
[
    sh_test(
        name = file[:-len(".py")],
        size = "large",
        srcs = ["//tests/system:pytest.sh"],
        args = ["$(rootpath %s)" % file],
        data = glob(["*.py"]) + ["//tests/system:support"],
        tags = [
            "exclusive",
            "manual",
        ],
    )
    for file in glob(["*_test.py"])
]
