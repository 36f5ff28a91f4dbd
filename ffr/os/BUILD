# Thin owners of operating-system objects, for the daemons and the commands that talk to them.
cc_library(
    name = "os",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//:orchestrator_users"],
)
