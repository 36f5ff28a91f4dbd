"""Runs clang-tidy on all C++ code, or on the folders that are named: tidy.py [FOLDER...]

Much of its time goes into parsing system headers, so it gets the files of a folder as one unit.
"""

import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

FLAGS = [
    *["-std=c++20", "-I.", "-Iffl/include", "-Ibackends/sim/include", "-ferror-limit=0"],
    "-isystem/usr/include/libnl3",
    *["-DSPDLOG_COMPILED_LIB", "-DSPDLOG_FMT_EXTERNAL", "-U_FORTIFY_SOURCE"],
    "-isystem/usr/include/x86_64-linux-gnu/mpi",
]
# Their subfolders are small, and use the same large headers.
WHOLE = set(map(Path, ["backends", "ffo", "ffr", "sim", "tools/freeflow"]))
# A twentieth of the default, which spends minutes on paths through the standard library.
ANALYZER = ["-Xclang", "-analyzer-config", "-Xclang", "max-nodes=11250"]
COMPILE_ERROR = re.compile(r"^(\S+\.cc):\d+:\d+: error: .*\[clang-diagnostic-error]", re.MULTILINE)


def run(*command: object) -> subprocess.CompletedProcess[str]:
    words = [str(word) for word in command]
    return subprocess.run(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def write_unit(files: list[Path], scratch: Path) -> Path:
    # Under this name, the analyzer treats each included source file as a main file.
    unit = Path(tempfile.mkdtemp(dir=scratch), "UnifiedSource.cc")
    unit.write_text("".join(f'#include "{file}"  // NOLINT\n' for file in files))
    return unit


def check(files: list[Path], scratch: Path) -> bool:
    options = ["--quiet", "--config-file=.clang-tidy"]
    if files[0].parts[0] == "tests" or files[0].stem.endswith("_test"):
        # Paths through googletest's macros take minutes, and find only their own branches.
        options.append("--checks=-clang-analyzer-*")
    unit = write_unit(files, scratch)
    result = run("clang-tidy-22", *options, unit, "--", *FLAGS, f"-isystem{scratch}", *ANALYZER)
    # Files whose private names clash with an earlier file's go into another unit.
    failing = set(map(Path, COMPILE_ERROR.findall(result.stdout)))
    if later := [file for file in files[1:] if file in failing]:
        earlier = [file for file in files if file not in later]
        return check(earlier, scratch) & check(later, scratch)
    if result.returncode != 0:
        print(result.stdout, flush=True)
    return result.returncode == 0


def sources(pattern: str) -> list[Path]:
    folders = (path for path in Path().iterdir() if path.is_dir() and not path.is_symlink())
    return sorted(file for folder in folders for file in folder.rglob(pattern))


def main(*folders: str) -> int:
    groups: dict[object, list[Path]] = {}
    for file in sources("*.cc"):
        if not folders or file.parent in map(Path, folders):
            unit_test = file.stem.endswith("_test") and file.parts[0] != "tests"
            folder = next((whole for whole in file.parents if whole in WHOLE), file.parent)
            # Every fuzzer defines the same function.
            group = file if file.stem.endswith("_fuzzer") else folder
            groups.setdefault("unit tests" if unit_test else group, []).append(file)
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(os.cpu_count()) as pool:
        subprocess.run(["protoc", f"--cpp_out={scratch}", *sources("*.proto")], check=True)
        largest_first = sorted(groups.values(), key=len, reverse=True)
        results = list(pool.map(lambda files: check(files, Path(scratch)), largest_first))
    return 0 if results and all(results) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
