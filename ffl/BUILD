# The library that is preloaded into containers. It holds no policy, and is never trusted.
load(":library_part.bzl", "library_part")

# Stand-ins to link against, which have these functions where glibc had them before 2.34.
BEFORE_THE_MERGE = {
    "libdl.so.2": [
        "dladdr",
        "dlclose",
        "dlopen",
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

STAND_INS = ["stand_ins/" + library for library in BEFORE_THE_MERGE]

library_part(
    name = "ffl",
    deps = [
        "//core/abi",
        "//ffl/interpose",
        "//third_party:ibverbs_headers",
    ],
)

# At run time it needs glibc alone.
cc_binary(
    name = "libffl.so",
    additional_linker_inputs = ["exports.map"] + STAND_INS,
    linkopts = ["$(location %s)" % file for file in STAND_INS] + [
        "-nodefaultlibs",
        "-l:libstdc++.a",
        "-lgcc",
        "-lgcc_eh",
        "-lc",
        "-Wl,--as-needed",
        "-Wl,--gc-sections",
        "-Wl,--no-undefined",
        "-Wl,--enable-new-dtags,-rpath,$$ORIGIN",
        "-Wl,-soname,libffl.so",
        "-Wl,-z,nodelete",
        "-Wl,-z,now",
        "-Wl,--version-script=$(location exports.map)",
    ],
    linkshared = True,
    visibility = ["//:integrators"],
    deps = [":ffl"],
)

# For programs that call ibv_malloc().
cc_library(
    name = "ibv_malloc",
    srcs = [":libffl.so"],
    visibility = ["//:integrators"],
    deps = ["//ffl/include"],
)
