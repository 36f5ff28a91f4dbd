exports_files(
    ["include/freeflow/ibv_malloc.h"],
    visibility = ["//:integrators"],
)

cc_binary(
    name = "libffl.so",
    srcs = glob(
        [
            "**/*.cc",
            "**/*.h",
        ],
        exclude = ["**/*_test.cc"],
    ),
    additional_linker_inputs = ["exports.map"],
    copts = [
        # Code that runs while pages move must keep off the stack and off thread-local storage.
        "-O2",
        "-fno-stack-protector",
        "-fno-exceptions",
        "-mprfchw",
    ],
    # At run time it needs libc alone.
    linkopts = [
        "-nodefaultlibs",
        "-l:libstdc++.a",
        "-lgcc",
        "-lgcc_eh",
        "-lc",
        "-Wl,--as-needed",
        "-Wl,--gc-sections",
        "-Wl,--no-undefined",
        "-Wl,-soname,libffl.so",
        "-Wl,-z,nodelete",
        "-Wl,-z,now",
        "-Wl,--version-script=$(location exports.map)",
    ],
    linkshared = True,
    visibility = ["//:integrators"],
    deps = [
        "//core/abi",
        "//third_party:ibverbs_headers",
    ],
)

# For programs that call ibv_malloc().
cc_library(
    name = "ibv_malloc",
    srcs = [":libffl.so"],
    hdrs = ["include/freeflow/ibv_malloc.h"],
    strip_include_prefix = "include",
    visibility = ["//:integrators"],
)

cc_test(
    name = "range_counts_test",
    size = "small",
    srcs = [
        "memory/range_counts.cc",
        "memory/range_counts.h",
        "memory/range_counts_test.cc",
    ],
    deps = ["//third_party:gtest"],
)
