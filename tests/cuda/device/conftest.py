"""These tests need a real GPU. `tools/dev gpu-check` runs them."""

import pytest


@pytest.fixture(autouse=True)
def _gpu():
    if not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("this needs a GPU")
