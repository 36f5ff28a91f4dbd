# Thin owners of operating-system objects, for the router and the commands that talk to it.
cc_library(
    name = "os",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//:backend_users"],
)
