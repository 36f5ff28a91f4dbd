# Which top-level folder may use which. Each folder below those is one library
# (tools/build/folder.bzl), so Bazel refuses a cycle between folders.

exports_files(["LICENSE"])

# These may use every part.
package_group(
    name = "integrators",
    packages = [
        "//tests/...",
        "//tools/...",
    ],
)

[
    package_group(
        name = folder + "_parts",
        includes = [":integrators"],
        packages = ["//%s/..." % folder],
    )
    for folder in [
        "core",
        "ffl",
        "ffo",
        "ffr",
        "sim",
    ]
]

package_group(
    name = "backend_users",
    includes = [
        ":ffr_parts",
        ":sim_parts",
    ],
    packages = ["//backends/..."],
)

package_group(
    name = "orchestrator_users",
    includes = [
        ":ffo_parts",
        ":ffr_parts",
        ":sim_parts",
    ],
)

package_group(
    name = "base_users",
    includes = [
        ":backend_users",
        ":ffo_parts",
    ],
)

package_group(
    name = "core_users",
    includes = [
        ":core_parts",
        ":ffr_parts",
        ":sim_parts",
    ],
)

package_group(
    name = "nic_users",
    includes = [
        ":backend_users",
        ":core_parts",
    ],
)

package_group(
    name = "policy_users",
    includes = [
        ":core_users",
        ":ffo_parts",
    ],
)
