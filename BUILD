# Who may depend on what. docs/architecture.md explains the rules.

exports_files(["LICENSE"])

# Code that is allowed to use every part.
package_group(
    name = "integrators",
    packages = [
        "//tests/...",
        "//tools/...",
    ],
)

package_group(
    name = "backend_users",
    includes = [":integrators"],
    packages = ["//ffr/..."],
)

package_group(
    name = "orchestrator_users",
    includes = [":backend_users"],
    packages = ["//ffo/..."],
)

package_group(
    name = "core_users",
    includes = [":backend_users"],
    packages = ["//sim/..."],
)

package_group(
    name = "nic_interface_users",
    includes = [":core_users"],
    packages = ["//backends/..."],
)

package_group(
    name = "abi_users",
    includes = [":core_users"],
    packages = [
        "//core/...",
        "//ffl/...",
    ],
)
