"""Counts the test cases of one Bazel run: count_tests.py BUILD_EVENTS [FAILED_STEP...]."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote, urlparse
from xml.etree import ElementTree


def reports(events: Path) -> Iterator[Path]:
    for line in events.read_text().splitlines():
        for output in json.loads(line).get("testResult", {}).get("testActionOutput", []):
            if output["name"] == "test.xml":
                yield Path(unquote(urlparse(output["uri"]).path))


def main(events: str, *failed_steps: str) -> int:
    passed = skipped = 0
    failures = []
    for report in reports(Path(events)):
        for case in ElementTree.parse(report).iter("testcase"):
            name = f"{case.get('classname', report.parent.name)}.{case.get('name')}"
            skip = case.find("skipped")
            if case.find("failure") is not None or case.find("error") is not None:
                failures.append(name)
            elif skip is not None:
                print(f"skipped {name}: {' '.join(skip.get('message', '').split())}")
                skipped += 1
            else:
                passed += 1
    # A failed step counts too, since a build error or a linter leaves no test case to blame.
    failures += failed_steps
    for name in failures:
        print(f"failed: {name}")
    print(f"{skipped} skipped")
    print(f"{passed} passed, {len(failures)} failed")
    return 1 if failures or not passed else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
