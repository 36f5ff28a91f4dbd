import csv
import json
import subprocess
from pathlib import Path

import pytest

TREE = Path("tools/installed").absolute()


class Simulator:
    """Runs in a folder of its own, with the results in `out`."""

    studies = TREE / "share/freeflow/studies"

    def __init__(self, folder):
        self.folder = folder
        self.out = folder / "out"

    def write(self, name, text):
        (self.folder / name).write_bytes(text.encode())
        return name

    def words(self, *arguments):
        return [TREE / "bin/freeflow", "sim", "run", "--out", "out", *map(str, arguments)]

    def command(self, *arguments):
        words = self.words(*arguments)
        return subprocess.run(words, cwd=self.folder, capture_output=True, text=True, timeout=200)

    def summary(self, *arguments):
        result = self.command("--json", "--no-report", *arguments)
        assert result.returncode == 0, result.stderr
        summary = json.loads(result.stdout)
        for run in summary.get("runs", [summary]):
            wire = run["fabric"]["wire_bytes"]
            assert wire["sent"] == wire["delivered"] + wire["dropped"] + wire["in_fabric"]
            assert wire["delivered"] >= run["bytes"]
        return summary

    def run(self, topology, *workloads, flags=(), **rest):
        scenario = {"topology": topology, "workloads": workloads, **rest}
        return self.summary(self.write("s.yaml", json.dumps(scenario)), *flags)

    def complaint(self, *arguments):
        result = self.command(*arguments)
        assert (result.returncode, self.out.exists()) == (1, False), result
        return result.stderr.removeprefix("freeflow: ")

    def rows(self, name):
        with (self.out / name).open() as file:
            return list(csv.DictReader(file))

    def fct(self):
        return [line.split() for line in (self.out / "fct.txt").read_text().splitlines()]


@pytest.fixture
def sim(tmp_path):
    return Simulator(tmp_path)
