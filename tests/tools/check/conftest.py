"""Fixtures for the checker's tests."""

import json
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent


@pytest.fixture(scope="session")
def fixtures(build):
    return build / "tests" / "tools" / "check"


@pytest.fixture(scope="session")
def check(command):
    """Runs the checker, and gives its JSON report."""

    def run(*arguments, status=1, **options):
        words = "check", "--json", "--timeout", 600, *arguments  # a busy machine is no hang
        return json.loads(command(*words, status=status, **options).stdout)

    return run


@pytest.fixture
def variant(tmp_path):
    """Builds variant.c, with these macros and further arguments for the compiler."""

    def make(*arguments, name="variant", **macros):
        path = tmp_path / f"{name}.so"
        words = ["cc", "-shared", "-fPIC", "-fvisibility=hidden", HERE / "variant.c", "-o", path]
        words += [f"-I{HERE.parents[2] / folder}" for folder in ("abi", "sdk")]
        words += [f"-D{macro}={value}" for macro, value in macros.items()]
        subprocess.run([*words, *arguments, "-lm"], check=True)
        return path

    return make
