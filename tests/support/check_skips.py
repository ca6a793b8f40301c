"""Fails if a test run skipped anything that tests/allowed_skips.txt does not list.

    check_skips.py REPORT...

A report is the JUnit file of a pytest run, or a build folder in which `meson test` has run.
"""

import json
import re
import sys
from fnmatch import fnmatchcase
from pathlib import Path
from xml.etree import ElementTree

ALLOWED = Path(__file__).resolve().parents[1] / "allowed_skips.txt"


def pytest_skips(report):
    for case in ElementTree.parse(report).iter("testcase"):
        for skip in case.iter("skipped"):
            name = ".".join(filter(None, [case.get("classname"), case.get("name")]))
            reason = skip.get("message")
            if reason == "collection skipped":  # The reason for a whole file is in the text.
                reason = skip.text.partition("Skipped: ")[2][:-2]
            yield f"{name}: {reason}"


def meson_skips(build):
    """A cmocka program that skips a test still passes, and tells of the skip only in its output."""
    for line in (build / "meson-logs" / "testlog.json").read_text().splitlines():
        test = json.loads(line)
        output = f"{test['stdout']}\n{test.get('stderr', '')}"
        skipped = set(re.findall(r"^\[  SKIPPED \] (\w+)$", output, flags=re.M))
        if test["result"] == "SKIP":
            skipped.add("the whole program")
        for case in sorted(skipped):
            yield f"{build.name}: {test['name']}: {case}"


def main(reports):
    patterns = [line for line in ALLOWED.read_text().splitlines() if not line.startswith("#")]
    unlisted = [
        skip
        for report in map(Path, reports)
        for skip in (meson_skips if report.is_dir() else pytest_skips)(report)
        if not any(fnmatchcase(skip, pattern) for pattern in patterns)
    ]
    if unlisted:
        sys.exit("\n  ".join([f"These tests were skipped, and {ALLOWED} lacks them:", *unlisted]))


if __name__ == "__main__":
    main(sys.argv[1:])
