cc_library(
    name = "pattern",
    testonly = True,
    hdrs = ["pattern.h"],
    visibility = [":__subpackages__"],
)
