# `freeflow sim run`, from the installed tree.
[
    sh_test(
        name = file[:-len(".py")],
        size = "medium",
        srcs = ["//tests/system:pytest.sh"],
        args = ["tests/simulator/" + file],
        data = glob(["*.py"]) + [
            "//docs:recipes",
            "//docs:simulator-model.md",
            "//docs:simulator.md",
            "//tools:tree",
        ],
    )
    for file in glob(["*_test.py"])
]
