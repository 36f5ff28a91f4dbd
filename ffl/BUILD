exports_files(
    ["include/freeflow/ibv_malloc.h"],
    visibility = ["//:integrators"],
)

# Stand-ins to link against, which have these functions where glibc had them before 2.34.
BEFORE_THE_MERGE = {
    "libdl.so.2": [
        "dlsym",
        "dlvsym",
    ],
    "libpthread.so.0": ["__pthread_key_create"] + ["pthread_" + name for name in [
        "create",
        "detach",
        "getspecific",
        "join",
        "key_create",
        "key_delete",
        "once",
        "rwlock_rdlock",
        "rwlock_unlock",
        "rwlock_wrlock",
        "setspecific",
    ]],
}

[
    genrule(
        name = "stand_in_" + library,
        outs = ["stand_ins/" + library],
        cmd = "echo 'GLIBC_2.2.5 { global: *; };' >$@.map && " +
              "printf 'void %%s(void) {}\\n' %s | " % " ".join(functions) +
              "$(CC) -xc - -shared -nostdlib -Wl,-soname,%s,--version-script=$@.map -o $@" % library,
        toolchains = ["@bazel_tools//tools/cpp:current_cc_toolchain"],
    )
    for library, functions in BEFORE_THE_MERGE.items()
]

# Code that runs while pages move must keep off the stack and off thread-local storage.
COPTS = [
    "-O2",
    "-fno-stack-protector",
    "-fno-exceptions",
    "-mprfchw",
]

# It runs in the middle of the program's system calls, which keep every other register.
cc_library(
    name = "resumption",
    srcs = ["memory/hold/resumption.cc"] + glob(["**/*.h"]),
    copts = COPTS + ["-mgeneral-regs-only"],
    linkstatic = True,
)

cc_library(
    name = "code",
    srcs = glob(
        [
            "**/*.cc",
            "**/*.h",
        ],
        exclude = [
            "**/*_test.cc",
            "memory/hold/resumption.cc",
        ],
    ),
    copts = COPTS,
    linkstatic = True,
    deps = [
        ":resumption",
        "//core/abi",
        "//third_party:ibverbs_headers",
    ],
    alwayslink = True,
)

# At run time it needs glibc alone. The OCI hook picks the second for an image with an older one.
[
    cc_binary(
        name = name,
        additional_linker_inputs = ["exports.map"] + stand_ins,
        linkopts = ["$(location %s)" % file for file in stand_ins] + [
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
        deps = [":code"],
    )
    for name, stand_ins in {
        "libffl.so": [],
        "libffl-old-glibc.so": ["stand_ins/" + library for library in BEFORE_THE_MERGE],
    }.items()
]

# For programs that call ibv_malloc().
cc_library(
    name = "ibv_malloc",
    srcs = [":libffl.so"],
    hdrs = ["include/freeflow/ibv_malloc.h"],
    strip_include_prefix = "include",
    visibility = ["//:integrators"],
)

cc_test(
    name = "range_map_test",
    size = "small",
    srcs = [
        "memory/range_map.h",
        "memory/range_map_test.cc",
    ],
    deps = ["//third_party:gtest"],
)
