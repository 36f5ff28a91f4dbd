# The public header, for programs that call ibv_malloc().
package(default_visibility = ["//:ffl_parts"])

exports_files(["freeflow/ibv_malloc.h"])

cc_library(
    name = "include",
    hdrs = ["freeflow/ibv_malloc.h"],
    includes = ["."],
)
