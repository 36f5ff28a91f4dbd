# Tests on kernel SoftRoCE. One guest runs at a time.
exports_files(["on_softroce.py"])

PYTEST = "tests/system/pytest.sh "

cc_binary(
    name = "confinement_tests",
    testonly = True,
    srcs = ["confinement_test.cc"],
    deps = [
        "//backends/verbs/device",
        "//ffr/keeper",
        "//third_party:gtest",
        "//tools/freeflow/container",
    ],
)

COMMANDS = {
    "bare_verbs": "--guest tests/verbs/verbs_tests --gtest_filter=-LateReceive.*",
    "confinement": "--guest tests/rxe/confinement_tests",
    "contract": "tools/installed/libexec/freeflow/nic-check rxe",
    "criu": "--guest " + PYTEST + "tests/rxe/criu_test.py",
    "memory": PYTEST + "tests/system/memory_test.py",
    "memory_pressure": "--guest " + PYTEST + "tests/rxe/memory_pressure_test.py",
    "middleware": PYTEST + "tests/middleware",
    "outside": "--guest " + PYTEST + "tests/rxe/outside_test.py",
    "pyverbs": PYTEST + "tests/rxe/pyverbs_test.py tests/system/doctor_test.py",
    "service": "--guest " + PYTEST + "tests/rxe/service_test.py",
    "stock_programs": PYTEST + "tests/system/stock_programs_test.py",
    "system": PYTEST + " ".join([
        "tests/rxe/allocators_test.py",
        "tests/system/every_byte_test.py",
        "tests/system/restart_test.py",
        "tests/system/shards_test.py",
    ]),
    "two_hosts": "--guest " + PYTEST + "tests/rxe/two_hosts_test.py",
    "verbs": "tests/verbs/in_container.sh tests/verbs/verbs_tests",
}

QUICK = [
    "contract",
    "verbs",
]

# CI runs the same cases on `soft`.
LONG = [
    "middleware",
    "system",
]

[
    sh_test(
        name = name + "_test",
        size = "large",
        srcs = ["on_softroce.py"],
        args = command.split(" "),
        data = glob(["*.py"]) + [
            "//tests/middleware:files",
            "//tests/system:support",
            "//tests/verbs:in_container.sh",
            "//tests/verbs:sanitized_tests",
        ] + ([
            "//tests/engines:podman",
            "//tools/packaging:deb",
        ] if name == "service" else []) + ([":confinement_tests"] if name == "confinement" else []),
        tags = ["exclusive"] + ([] if name in QUICK else ["manual"]) + (["long"] if name in LONG else []),
    )
    for name, command in COMMANDS.items()
]
