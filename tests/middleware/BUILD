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
            "//tools/applications",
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
        "tests/middleware/fabrics_test.py",
        "tests/system/every_byte_test.py",
        "tests/system/restart_test.py::test_every_kind_of_object_and_memory_works_while_the_router_keeps_restarting",
        "tests/system/restart_test.py::test_stock_rping_runs_across_restarts",
        "tests/system/stock_programs_test.py",
    ],
    data = [
        ":files",
        "//tests/system:support",
    ],
    env = {
        # perftest takes long over every size, which every_byte_test.py covers.
        "PYTEST_ADDOPTS": "-k 'SWAP or not -a'",
        "TEST_DATAPATH": "direct",
    },
    tags = [
        "exclusive",
        "long",
        "manual",
    ],
)
