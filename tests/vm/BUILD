# Virtual machines under `freeflow vm`, on `soft`, on SoftRoCE and on the model ConnectX.
FILES = [
    "tests/vm/" + file
    for file in glob(["*_test.py"])
]

DATA = glob(["*.py"]) + ["//tests/system:support"]

sh_test(
    name = "soft_test",
    size = "enormous",
    srcs = ["//tests/system:pytest.sh"],
    args = FILES,
    data = DATA + ["//tools/packaging:deb"],
    tags = [
        "exclusive",
        "manual",
    ],
)

sh_test(
    name = "mlx5_test",
    size = "enormous",
    srcs = ["//tests/mlx5:on_model.py"],
    args = ["tests/system/pytest.sh"] + FILES,
    data = DATA + ["//tests/mlx5/card:libmodel_card.so"],
    tags = [
        "exclusive",
        "long",
        "manual",
    ],
)

# A guest within the guest that has SoftRoCE, unless this host has such a device.
sh_test(
    name = "rxe_test",
    size = "enormous",
    srcs = ["//tests/rxe:on_softroce.py"],
    args = [
        "tests/system/pytest.sh",
        "tests/vm/programs_test.py::test_rping_and_perftest_reach_a_container_and_a_transfer_survives_a_restart",
    ],
    data = DATA,
    tags = [
        "exclusive",
        "long",
        "manual",
    ],
)
