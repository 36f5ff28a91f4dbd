"""The examples that a page of the manual prints."""

import re
from pathlib import Path

FENCE = re.compile(r"^ *```.*?\n(.*?)^ *```\n", re.MULTILINE | re.DOTALL)


def read_examples(page, **placeholders):
    """The blocks under each heading that has any."""
    found, heading = {}, None
    for index, part in enumerate(FENCE.split(Path(page).read_text())):
        if index % 2 == 0:
            heading = [heading, *re.findall(r"^#+ (.*)", part, re.MULTILINE)][-1]
            continue
        for placeholder, value in placeholders.items():
            part = part.replace(placeholder, value)
        found.setdefault(heading, []).append(part)
    return found
