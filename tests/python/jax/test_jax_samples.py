"""Every sample of every operator gives in JAX what it gives in NumPy and in torch."""

import numpy as np
import opdock
import pytest
from samples import as_tuple, built_plugins, draw_calls, key_of_jax, numpy_key

jax = pytest.importorskip("jax")
jnp, assert_equal = jax.numpy, np.testing.assert_array_equal

DIFFERENTIABLE, MUTATED, RANDOM = 1, 4, 1  # from <opdock/abi.h>
PLUGINS = built_plugins()
ALL = [pytest.param(plugin, op, id=op.__qualname__) for plugin in PLUGINS for op in plugin]
CAPACITY = 4096


def dense(result):
    if type(result) is tuple:
        values, count = result
        assert not values[count:].any()
        return np.asarray(values[:count])
    return opdock.tensor(result).to_numpy()


def converted(value, convert):
    if isinstance(value, opdock.Graph):
        return value
    return value.with_values(convert(value.values), order="storage")


class Case:
    """One sample. `reference` runs on NumPy's arrays, and `function` on JAX's."""

    def __init__(self, operator, call, convert=jnp.array):
        self.operator, self.call = operator, call
        self.inputs = {name: converted(each, convert) for name, each in call.inputs.items()}
        declared = [each for each in operator._descriptor.inputs if each.name in call.inputs]
        self.mutated = [each.name for each in declared if each.flags & MUTATED]
        self.leaves = {
            each.name: self.inputs[each.name].values
            for each in declared
            if each.flags & DIFFERENTIABLE and call.inputs[each.name].dtype == np.float64
        }
        self.options = {"key": jax.random.key(3)} if operator._descriptor.flags & RANDOM else {}

    def function(self, inputs, leaves, **options):
        varied = {k: inputs[k].with_values(x, order="storage") for k, x in leaves.items()}
        found = self.operator(**inputs | varied, **self.call.attributes, **self.options, **options)
        is_one_pair = type(found) is tuple and len(self.operator._descriptor.outputs) == 1
        return (found,) if is_one_pair and not self.mutated else as_tuple(found)

    def reference(self):
        """The results, and the gradients of half the sum of their squares."""
        with numpy_key(key_of_jax(jax.random.key(3))):
            found, pullback = self.operator.vjp(**self.call.inputs, **self.call.attributes)
        results = [*as_tuple(found), *(self.call.inputs[name] for name in self.mutated)]
        names = [each.name for each in self.operator._descriptor.inputs]
        grads = dict(zip(names, pullback(found), strict=False)) if self.leaves else {}
        return results, {name: opdock.tensor(grads[name]).values for name in self.leaves}


def squares(results):
    arrays = [each[0] if type(each) is tuple else opdock.tensor(each).values for each in results]
    return sum((each**2).sum() for each in arrays) / 2


def compare(operator, calls):
    cases = [Case(operator, call) for call in calls]
    assert cases

    def everything(case, inputs, **options):
        def loss(leaves):
            results = case.function(inputs, leaves, **options)
            return squares(results), results

        if case.leaves:
            return jax.grad(loss, has_aux=True)(case.leaves)
        return {}, case.function(inputs, {}, **options)

    # One compiled function holds all the samples, which saves most of the time.
    compiled = jax.jit(
        lambda each: [
            everything(*pair, capacity=CAPACITY) for pair in zip(cases, each, strict=True)
        ]
    )([case.inputs for case in cases])
    for case, (grads, results) in zip(cases, compiled, strict=True):
        eager = case.function(case.inputs, {})
        expected, expected_grads = case.reference()
        for ours, at_once, theirs in zip(results, eager, expected, strict=True):
            assert isinstance(opdock.tensor(at_once).values, jax.Array)
            assert_equal(dense(ours), dense(theirs), case.call.description, strict=True)
            assert_equal(dense(at_once), dense(theirs), case.call.description, strict=True)
        for name, grad in expected_grads.items():
            np.testing.assert_allclose(grads[name], grad, 1e-12, 0, err_msg=case.call.description)


def test_the_list_is_not_empty():
    assert {"sparse.dot", "optim.adam", "graph.attention"} <= {each.id for each in ALL}


@pytest.mark.parametrize(("plugin", "operator"), ALL)
def test_values_and_gradients(plugin, operator, x64):
    compare(operator, draw_calls(plugin, operator, 1))


def test_torch_gives_the_same_values_and_gradients(frozen, monkeypatch):
    """The test above compares JAX with the same reference."""
    torch = pytest.importorskip("torch")
    key = key_of_jax(jax.random.key(3))
    monkeypatch.setattr(torch, "randint", lambda *_, **__: key)
    for plugin, operator in [*(each.values for each in ALL), (frozen, frozen.copy)]:
        for call in draw_calls(plugin, operator, 1):
            case = Case(operator, call, torch.tensor)
            leaves = {name: each.requires_grad_() for name, each in case.leaves.items()}
            found = as_tuple(operator(**case.inputs, **call.attributes))
            if leaves:
                squares(found).backward()
            expected, grads = case.reference()
            results = [*found, *(case.inputs[name] for name in case.mutated)]
            for ours, theirs in zip(results, expected, strict=True):
                assert_equal(dense(ours), dense(theirs), call.description, strict=True)
            for name, grad in grads.items():
                np.testing.assert_allclose(leaves[name].grad, grad, 1e-12, 0)


def test_the_samples_of_the_frozen_plugin(frozen, x64):
    compare(frozen.copy, draw_calls(frozen, frozen.copy, 2))
    echo = jax.jit(lambda rate: frozen.echo(status=0, rate=rate))
    assert_equal(echo(0.25), frozen.echo(status=0, rate=0.25), strict=True)


def test_the_rest_of_the_frozen_plugin(frozen, x64):
    @jax.jit
    def everything(x, total, graph):
        matrix, values = frozen.nonzero(x, capacity=4)
        calls, total = frozen.accumulate(total, x, None, x, terms=3)
        return matrix @ x, values, calls, total, frozen.edges(graph)

    x = jnp.array([[0.0, 2.0], [3.0, 4.0]])
    graph = opdock.Graph(opdock.Tensor.from_coo(np.ones(2), [0, 1], [1, 1], (2, 2)))
    product, values, calls, total, edges = everything(x, jnp.ones((2, 2)), graph)
    assert_equal(product, x @ x)
    assert_equal(dense(values), [2, 3, 4])
    assert_equal(total, 1 + 2 * x)
    assert_equal(edges, frozen.edges(graph))
    assert calls == 1
    y, pullback = jax.vjp(lambda x: frozen.jitter(x, key=jax.random.key(0)), x)
    np.testing.assert_allclose(pullback(x)[0], y)
