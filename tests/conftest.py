"""Fixtures that every pytest suite shares."""

import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent


@pytest.fixture(scope="session")
def build():
    return Path(os.environ.get("OPDOCK_BUILD", ROOT / "build")).resolve()


@pytest.fixture(scope="session")
def examples(build):
    return build / "example_ops"


@pytest.fixture(scope="session")
def data():
    folder = os.environ.get("OPDOCK_TEST_DATA")
    if not folder:
        pytest.skip("OPDOCK_TEST_DATA is not set")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def command(build):
    """Runs the built `opdock`, and asserts its exit status."""

    def run(*arguments, status=0, **options):
        words = [build / "tools" / "opdock", *map(str, arguments)]
        done = subprocess.run(words, capture_output=True, text=True, check=False, **options)
        assert done.returncode == status, done.stdout + done.stderr
        return done

    return run
