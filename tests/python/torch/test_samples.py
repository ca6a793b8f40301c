"""torch's own checks, on every sample of every operator that is built."""

import numpy as np
import opdock
import pytest
from samples import built_plugins, draw_calls

torch = pytest.importorskip("torch")
make_fx = pytest.importorskip("torch.fx.experimental.proxy_tensor").make_fx

DIFFERENTIABLE = 1  # from <opdock/abi.h>
PLUGINS = built_plugins()
ALL = [pytest.param(plugin, op, id=op.__qualname__) for plugin in PLUGINS for op in plugin]
WITH_GRADIENTS = [
    each
    for each in ALL
    if any(item.flags & DIFFERENTIABLE for item in each.values[1]._descriptor.inputs)
]
# These offer only first derivatives.
ONLY_FIRST = {"sparse.norm", "graph.attention", "graph.attention_v2", "gemm.gemm_stateful"}
WITH_HIGHER = [each for each in WITH_GRADIENTS if each.id not in ONLY_FIRST]


def test_the_lists_are_not_empty():
    assert {"sparse.dot", "relu.relu", "graph.edge_softmax"} <= {each.id for each in WITH_HIGHER}


def as_function(operator, call):
    """A function of the values that are differentiable, and those values."""
    inputs, attributes = call.inputs, call.attributes
    leaves = {
        item.name: torch.tensor(inputs[item.name].values, requires_grad=True)
        for item in operator._descriptor.inputs
        if item.flags & DIFFERENTIABLE
        and item.name in inputs
        and inputs[item.name].dtype == np.float64
    }

    def function(*values):
        torch.default_generator.manual_seed(0)
        varied = {
            name: inputs[name].with_values(each, order="storage")
            for name, each in zip(leaves, values, strict=True)
        }
        results = operator(**{**inputs, **varied}, **attributes)
        results = results if isinstance(results, tuple) else (results,)
        return tuple(opdock.tensor(result).values for result in results if result is not None)

    return function, tuple(leaves.values())


def differentiable_calls(plugin, operator, count):
    functions = [as_function(operator, call) for call in draw_calls(plugin, operator, count)]
    return [(function, leaves) for function, leaves in functions if leaves]


@pytest.mark.parametrize(("plugin", "operator"), WITH_GRADIENTS)
def test_gradcheck(plugin, operator):
    assert sum(
        torch.autograd.gradcheck(*each) for each in differentiable_calls(plugin, operator, 2)
    )


@pytest.mark.parametrize(("plugin", "operator"), WITH_HIGHER)
def test_forward_mode_and_second_derivatives(plugin, operator):
    checked = 0
    for call in draw_calls(plugin, operator, 3):
        function, leaves = as_function(operator, call)
        if leaves and call.attributes.get("reducer") not in ("max", "min", "prod"):
            options = {"fast_mode": True, "check_batched_grad": True}
            torch.autograd.gradcheck(function, leaves, check_forward_ad=True, **options)
            torch.autograd.gradgradcheck(function, leaves, check_fwd_over_rev=True, **options)
            checked += 1
    assert checked


def bridge_calls(function, values):
    """The operators of the bridge that a function calls, with their arguments."""
    found = []

    class Watcher(torch.fx.Interpreter):
        def call_function(self, target, args, kwargs):
            if getattr(target, "namespace", None) == "opdock":
                found.append((target, torch.utils._pytree.tree_map_only(torch.Tensor, keep, args)))
            return super().call_function(target, args, kwargs)

    def keep(tensor):
        return tensor.detach().clone().requires_grad_(tensor.requires_grad)

    Watcher(make_fx(function)(*values)).run(*values)
    return found


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("plugin", "operator"), ALL)
def test_opcheck(plugin, operator):
    for call in draw_calls(plugin, operator, 1):
        for name, each in call.inputs.items():
            if isinstance(each, opdock.Tensor):
                values = torch.tensor(each.values)
                call.inputs[name] = each.with_values(values, order="storage")
        [(target, arguments)] = bridge_calls(*as_function(operator, call))
        assert set(torch.library.opcheck(target, arguments).values()) == {"SUCCESS"}
