# Tests of `--nic mlx5` on the stock provider, over the model in card/. The cards' threads and the
# programs spin, so each test has the machine to itself.
exports_files(["on_model.py"])

PYTEST = "tests/system/pytest.sh "

CONTRACT = "tools/installed/libexec/freeflow/nic-check mlx5"

VERBS = "tests/verbs/in_container.sh tests/verbs/verbs_tests"

# Linux 6.1 pins no shared mapping that is read-only, with or without FreeFlow.
READ_ONLY = "*OpenOnlyForReading*:*ThroughAReadOnlyMapping*"

COMMANDS = {
    "contract": CONTRACT,
    "contract_infiniband": "--infiniband " + CONTRACT,
    "direct": PYTEST + "tests/mlx5/direct_test.py",
    "direct_programs": "--direct " + PYTEST + " ".join([
        "tests/middleware/fabrics_test.py",
        "tests/system/restart_test.py::test_every_kind_of_object_and_memory_works_while_the_router_keeps_restarting",
        "tests/system/restart_test.py::test_stock_rping_runs_across_restarts",
        "tests/system/stock_programs_test.py",
    ]),
    "direct_verbs": "--direct " + VERBS,
    "faults": PYTEST + "tests/mlx5/faults_test.py",
    "middleware": PYTEST + "tests/middleware",
    "rails": PYTEST + "tests/mlx5/rails_test.py",
    "system": PYTEST + " ".join([
        "tests/mlx5/device_test.py",
        "tests/mlx5/memory_test.py",
        "tests/system/every_byte_test.py",
        "tests/system/restart_test.py",
        "tests/system/shards_test.py",
        "tests/system/stock_programs_test.py",
    ]),
    "two_hosts": PYTEST + "tests/mlx5/two_hosts_test.py",
    "verbs": VERBS,
    "verbs_infiniband": "--infiniband --old-kernel " + VERBS + " --gtest_filter=-" + READ_ONLY,
}

cc_binary(
    name = "wqes_tests",
    testonly = True,
    srcs = ["wqes_test.cc"],
    deps = [
        "//ffl/card:wqes",
        "//tests/verbs:endpoint",
        "//third_party:gtest",
        "//third_party:mlx5",
    ],
)

QUICK = [
    "contract",
    "contract_infiniband",
    "verbs",
]

# CI runs the same cases on `soft`.
LONG = [
    "direct_programs",
    "middleware",
]

[
    sh_test(
        name = name + "_test",
        size = "large",
        srcs = ["on_model.py"],
        args = command.split(" "),
        data = glob(["*.py"]) + [
            ":wqes_tests",
            "//tests/middleware:files",
            "//tests/mlx5/card:libmodel_card.so",
            "//tests/system:support",
            "//tests/verbs:in_container.sh",
            "//tests/verbs:sanitized_tests",
        ],
        env = {"PYTEST_ADDOPTS": "-k 'SWAP or not -a'"} if name == "direct_programs" else {},
        tags = ["exclusive"] + ([] if name in QUICK else ["manual"]) + (["long"] if name in LONG else []),
    )
    for name, command in COMMANDS.items()
]
