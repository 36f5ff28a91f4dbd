# `freeflow sim run`, from the installed tree.
sh_test(
    name = "simulator_test",
    size = "medium",
    srcs = ["//tests/system:pytest.sh"],
    args = ["tests/simulator"],
    data = glob(["*.py"]) + [
        "//docs:simulator.md",
        "//tools:tree",
    ],
)
