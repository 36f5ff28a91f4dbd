"""Counts the test cases of one Bazel run: count_tests.py BUILD_EVENTS [FAILED_STEP...].

A skipped case counts as failed unless tests/expected_skips.txt lists it.
"""

import json
import sys
from collections import Counter
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from urllib.parse import unquote, urlparse
from xml.etree import ElementTree

EXPECTED_SKIPS = Path("tests/expected_skips.txt")


def reports(events: Path) -> Iterator[tuple[str, Path]]:
    """Each test target's label and its report."""
    for line in events.read_text().splitlines() if events.exists() else []:
        event = json.loads(line)
        for output in event.get("testResult", {}).get("testActionOutput", []):
            if output["name"] == "test.xml":
                path = Path(unquote(urlparse(output["uri"]).path))
                yield event["id"]["testResult"]["label"], path


def expected_reason(label: str, message: str) -> str | None:
    for line in EXPECTED_SKIPS.read_text().splitlines():
        if line and not line.startswith("#"):
            targets, reason = line.split(maxsplit=1)
            if fnmatchcase(label, targets) and reason in message:
                return reason
    return None


def main(events: str, *failed_steps: str) -> int:
    passed = 0
    skips: Counter[str] = Counter()
    failures = []
    for label, report in reports(Path(events)):
        for case in ElementTree.parse(report).iter("testcase"):
            name = f"{label} {case.get('classname', '')}.{case.get('name')}"
            skip = case.find("skipped")
            if case.find("failure") is not None or case.find("error") is not None:
                failures.append(name)
            elif skip is not None:
                message = " ".join(skip.get("message", "").split())
                if reason := expected_reason(label, message):
                    skips[reason] += 1
                else:
                    failures.append(f"{name}: a skip that {EXPECTED_SKIPS} lacks: {message}")
            else:
                passed += 1
    # A failed step counts too, since a build error or a linter leaves no test case to blame.
    failures += failed_steps
    for reason, count in skips.most_common():
        print(f"{count} skipped: {reason}")
    for name in failures:
        print(f"failed: {name}")
    print(f"{passed} passed, {len(failures)} failed")
    return 1 if failures or not passed else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
