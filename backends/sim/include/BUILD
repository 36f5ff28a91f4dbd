# The public header, for congestion control schemes.
package(default_visibility = ["//:backend_users"])

exports_files(["freeflow/congestion.h"])

cc_library(
    name = "include",
    hdrs = ["freeflow/congestion.h"],
)
