"""Reads the tables that perftest prints."""

import re

from tools.harness.host import RunError


def rows(output: str) -> list[dict[str, float]]:
    """One row for each message size, keyed by column headings such as `t_typical[usec]`."""
    headings: list[str] = []
    table = []
    for line in output.splitlines():
        if line.lstrip().startswith("#bytes"):
            headings = re.findall(r"#\w+|\S[^[]*\[[^]]*\]", line)
        elif headings and re.match(r"\s*\d+\s+\d+\s", line):
            table.append(dict(zip(headings, map(float, line.split()), strict=True)))
    if not table:
        raise RunError(f"perftest printed no results:\n{output}")
    return table
