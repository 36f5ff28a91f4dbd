# Draws the report from a run's files.
exports_files(
    glob(["*.py"]),
    visibility = ["//:integrators"],
)
