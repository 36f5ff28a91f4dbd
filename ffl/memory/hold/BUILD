# Stops the program's threads, and resumes their calls.
load("//ffl:library_part.bzl", "COPTS", "library_part")

# It runs in the middle of the program's system calls, which keep every other register.
cc_library(
    name = "resumption",
    srcs = ["resumption.cc"],
    hdrs = ["resumption.h"],
    copts = COPTS + ["-mgeneral-regs-only"],
    linkstatic = True,
    deps = ["//ffl/runtime"],
)

library_part(
    name = "hold",
    exclude = ["resumption.*"],
    visibility = ["//:ffl_parts"],
    deps = [
        ":resumption",
        "//core/abi",
        "//ffl/memory/proc",
        "//ffl/processor",
        "//ffl/runtime",
    ],
)
