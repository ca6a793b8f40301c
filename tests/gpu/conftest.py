"""These tests need a real GPU. `tools/dev gpu-check` runs them."""

import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parent.parent / "python"))  # for samples.py


@pytest.fixture(autouse=True)
def _gpu():
    if not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("this needs a GPU")
