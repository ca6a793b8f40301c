"""docs/reference/operators.md says what the shipped plugins' descriptors do."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

GENERATOR = Path(__file__).parents[2] / "tools" / "docs" / "operators.py"
generator = SimpleNamespace(**runpy.run_path(str(GENERATOR)))


@pytest.fixture
def plugins(build):
    return generator.shipped_plugins(build)


def test_the_page_is_up_to_date(plugins):
    written, expected = generator.PAGE.read_text(), generator.render(plugins)
    if not generator.has_cuda(plugins):
        written, expected = map(generator.without_cuda, (written, expected))
    assert written == expected, (
        "docs/reference/operators.md is stale: run python3 tools/docs/operators.py build"
    )


def test_a_build_without_cuda_differs_only_in_what_the_comparison_drops(plugins):
    operators = [op for plugin in plugins for op in plugin["operators"]]
    for op in operators:
        op["kernels"] = generator.kernels_on(op, "cpu")
    without = generator.render(plugins)
    for op in operators:
        op["kernels"].append({**op["kernels"][0], "device": "cuda"})
    with_cuda = generator.render(plugins)
    assert with_cuda != without
    assert generator.without_cuda(with_cuda) == generator.without_cuda(without)
