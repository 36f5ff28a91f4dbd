package(default_testonly = True)

# What a container can reach. tools/fuzz builds and runs the others too.
FUZZERS = [
    "control_fuzzer",
    "ring_fuzzer",
]

genrule(
    name = "fuzzers",
    srcs = glob([
        "*.cc",
        "*.h",
    ]) + [
        "Makefile",
        "//backends/emulated:sources",
        "//backends/soft:sources",
        "//core:sources",
        "//core/abi:sources",
        "//tests:pattern.h",
        "//tests/nic:fake_nic_sources",
        "//tests/sim:harness",
    ],
    outs = FUZZERS,
    cmd = """
        work=$$(mktemp -d) && trap 'rm -r "$$work"' EXIT
        make -s -j"$$(nproc)" -f $(location Makefile) WORK="$$work" OUT=$(RULEDIR) $(OUTS)
    """,
)

[
    sh_test(
        name = name + "_test",
        srcs = ["short_run.sh"],
        args = ["$(rootpath %s)" % name],
        data = [name],
    )
    for name in FUZZERS
]
