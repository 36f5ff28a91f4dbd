workspace(name = "freeflow")

# Bazel's built-in rules would download these. The local stand-ins let a machine
# with only its distribution's packages build offline.
local_repository(
    name = "bazel_skylib",
    path = "third_party/bazel/bazel_skylib",
)

local_repository(
    name = "rules_cc",
    path = "third_party/bazel/rules_cc",
)

local_repository(
    name = "rules_java",
    path = "third_party/bazel/rules_java",
)

local_repository(
    name = "rules_python",
    path = "third_party/bazel/rules_python",
)

local_repository(
    name = "remote_coverage_tools",
    path = "third_party/bazel/coverage",
)
