"""torch's gradcheck on every sample of every differentiable operator that is built."""

import os
from pathlib import Path

import numpy as np
import opdock
import pytest
from samples import draw_call

torch = pytest.importorskip("torch")

DIFFERENTIABLE = 1  # from <opdock/abi.h>
BUILD = Path(os.environ["OPDOCK_BUILD"])
FILES = [*BUILD.glob("host/opdock/plugins/*.so"), *BUILD.glob("example_ops/*.so")]
OPERATORS = [
    operator
    for file in sorted(FILES)
    if file.exists()  # a link is there before its plugin is built
    for operator in opdock.load(file)
    if any(item.flags & DIFFERENTIABLE for item in operator._descriptor.inputs)
]


def test_the_list_is_not_empty():
    assert {"sparse.dot", "relu.relu"} <= {operator.__qualname__ for operator in OPERATORS}


def gradcheck(operator, line, rng):
    """Gives whether the call had anything to differentiate."""
    inputs, attributes = draw_call(operator._descriptor, line, rng)
    leaves = {
        item.name: torch.tensor(inputs[item.name].values, requires_grad=True)
        for item in operator._descriptor.inputs
        if item.flags & DIFFERENTIABLE
        and item.name in inputs
        and inputs[item.name].dtype == np.float64
    }

    def function(*values):
        torch.manual_seed(0)
        varied = {
            name: inputs[name].with_values(each, order="storage")
            for name, each in zip(leaves, values, strict=True)
        }
        results = operator(**{**inputs, **varied}, **attributes)
        results = results if isinstance(results, tuple) else (results,)
        return tuple(opdock.tensor(result).values for result in results)

    return bool(leaves) and torch.autograd.gradcheck(function, tuple(leaves.values()))


@pytest.mark.parametrize("operator", OPERATORS, ids=lambda operator: operator.__qualname__)
def test_gradcheck(operator, rng):
    lines = [line for line in operator._descriptor.samples.splitlines() if line.strip()]
    assert sum(gradcheck(operator, line, rng) for line in lines for _ in range(2))
