# Virtual machines under `freeflow vm`, on `soft` and on the model ConnectX.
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
    data = DATA,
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
