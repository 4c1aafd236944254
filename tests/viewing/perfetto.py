"""Exports each input, reads it back, and opens it in the real Perfetto UI.

Usage: perfetto.py PERFETTO_CHECK DIRECTORY INPUT...
"""

import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

from traces import run_stepscope


def check_export(perfetto_check: str, directory: Path, path: Path) -> None:
    run_stepscope("export", path, "-o", directory)
    assert run_stepscope("report", "--json", directory) == run_stepscope("report", "--json", path), "the reports differ"
    for file in sorted(directory.glob("rank-*.json")):
        phases = Counter(event["ph"] for event in json.loads(file.read_text())["traceEvents"])
        actual = json.loads(subprocess.check_output([sys.executable, perfetto_check, file]))
        expected = {"slices": phases["X"] + phases["i"], "flows": phases["s"], "errors": {}}
        assert actual == expected, (file, actual, expected)
        print(f"{path.name}, {file.name}: Perfetto has {actual}")


if __name__ == "__main__":
    for path in map(Path, sys.argv[3:]):
        check_export(sys.argv[1], Path(sys.argv[2]) / path.name, path)
