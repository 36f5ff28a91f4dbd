# All that the library and the router must agree on. Headers only.
cc_library(
    name = "abi",
    hdrs = glob(["*.h"]),
    visibility = ["//:abi_users"],
    deps = ["//core:vocabulary"],
)

filegroup(
    name = "sources",
    srcs = glob(["*.h"]),
    visibility = ["//tests:__subpackages__"],
)
