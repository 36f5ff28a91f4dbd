import json

import pytest

from tools import count_tests


@pytest.fixture
def count(tmp_path, capsys):
    def run(label, *cases, failed_steps=()):
        report = tmp_path / "test.xml"
        body = "".join(f'<testcase name="case">{case}</testcase>' for case in cases)
        report.write_text(f"<testsuite>{body}</testsuite>")
        event = {
            "id": {"testResult": {"label": label}},
            "testResult": {"testActionOutput": [{"name": "test.xml", "uri": report.as_uri()}]},
        }
        (tmp_path / "events").write_text(json.dumps(event))
        status = count_tests.main(str(tmp_path / "events"), *failed_steps)
        return status, capsys.readouterr().out.splitlines()[-1]

    return run


def test_a_listed_skip_passes_only_in_its_own_targets(count):
    skip = '<skipped message="it does not depend on the NIC"/>'
    assert count("//tests/rxe:system_test", "", skip) == (0, "1 passed, 0 failed")
    assert count("//tests/system:cm_test", "", skip) == (1, "1 passed, 1 failed")


def test_any_other_skip_fails_the_run(count):
    skip = '<skipped message="the download failed"/>'
    assert count("//tests/engines:containers_test", "", skip) == (1, "1 passed, 1 failed")


def test_failed_cases_and_failed_steps_both_count(count):
    outcome = count("//core:core_test", "", "<failure/>", "<error/>", failed_steps=["tools/lint"])
    assert outcome == (1, "1 passed, 3 failed")
