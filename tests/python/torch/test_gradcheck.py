"""torch's gradcheck on every sample of every differentiable operator that is built."""

import os
from pathlib import Path

import numpy as np
import opdock
import pytest
from samples import draw_calls

torch = pytest.importorskip("torch")

DIFFERENTIABLE = 1  # from <opdock/abi.h>
BUILD = Path(os.environ["OPDOCK_BUILD"])
FILES = [*BUILD.glob("host/opdock/plugins/*.so"), *BUILD.glob("example_ops/*.so")]
# A link is there before its plugin is built.
PLUGINS = [opdock.load(file) for file in sorted(FILES) if file.exists()]
OPERATORS = [
    pytest.param(plugin, operator, id=operator.__qualname__)
    for plugin in PLUGINS
    for operator in plugin
    if any(item.flags & DIFFERENTIABLE for item in operator._descriptor.inputs)
]


def test_the_list_is_not_empty():
    assert {"sparse.dot", "relu.relu"} <= {each.id for each in OPERATORS}


def gradcheck(operator, call):
    """Gives whether the call had anything to differentiate."""
    inputs, attributes = call.inputs, call.attributes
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


@pytest.mark.parametrize(("plugin", "operator"), OPERATORS)
def test_gradcheck(plugin, operator):
    assert sum(gradcheck(operator, call) for call in draw_calls(plugin, operator, 2))
