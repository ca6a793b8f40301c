"""The routes through JAX, as docs/use/jax.md describes them."""

import contextlib

import numpy as np
import pytest
from route_cases import Outcome, converted, is_float, limit, values_of, with_values
from samples import key_of_jax

jax = pytest.importorskip("jax")
jnp = jax.numpy

WIDE = "float64", "complex128", "uint64"


def narrowed(value):
    is_narrowed = not jax.config.jax_enable_x64 and getattr(value, "dtype", None) == np.int64
    return with_values(value, values_of(value).astype(np.int32)) if is_narrowed else value


def plain(case, call, key, item=0):
    results, inputs, gradients = case.plain(call, key_of_jax(key), item)
    return Outcome(
        [*map(narrowed, results)], {k: narrowed(x) for k, x in inputs.items()}, gradients
    )


@contextlib.contextmanager
def dtypes_for(case):
    """Sometimes leaves out JAX's 64-bit types, if no input would be rounded."""
    jax.clear_caches()
    is_wide = any(str(getattr(x, "dtype", "")) in WIDE for x in case.first.inputs.values())
    with jax.enable_x64(is_wide or case.one_in(2)):
        is_rounded = not jax.config.jax_enable_x64 and any(
            str(y.dtype) in WIDE for y in case.plain(case.first).results
        )
        with limit(is_rounded, "set jax_enable_x64"):
            yield


def with_gradients(case, capacity=None):
    """A function that gives the results, and then the gradients of the case's cotangents."""
    function = case.function()
    count = len(case.plain(case.first).results) + len(case.mutated)

    def differentiated(arguments, attributes, key, cotangents):
        def of_leaves(leaves):
            varied = {name: with_values(arguments[name], x) for name, x in leaves.items()}
            options = {"capacity": capacity} | ({"key": key} if case.is_random else {})
            found = function(arguments | varied, attributes, **options)
            results = (found,) if count == 1 else found
            return {i: padded_values(results[i]) for i in cotangents}, results

        if not case.wanted:
            return of_leaves({})[1], {}
        leaves = {name: values_of(arguments[name]) for name in case.wanted}
        values, pullback, results = jax.vjp(of_leaves, leaves, has_aux=True)
        cut = {i: x[: len(values[i])] if x.ndim else x for i, x in cotangents.items()}
        return results, pullback(cut)[0]

    return differentiated


def padded_values(result):
    return result[0] if type(result) is tuple else values_of(result)


def cotangents_for(case, expected, capacity, item=0):
    """They have rows for any padding too, which must reach no gradient."""
    found = {}
    for i, values in enumerate(map(values_of, expected.results)):
        if case.wanted and is_float(values):
            shape = values.shape and (max(len(values), capacity), *values.shape[1:])
            found[i] = jnp.asarray(case.cotangent(i, np.empty(shape, values.dtype), item))
    return found


def capacity_for(case, outcomes):
    rows = [len(values_of(y)) for each in outcomes for y in each.results if y.shape]
    return max(rows, default=0) + case.random.choice([0, 1, 5])


def outcome_of(case, results, gradients):
    def unpadded(result):
        if type(result) is not tuple:
            return result
        values, count = np.asarray(result[0]), int(result[1])
        assert not values[count:].any(), "the padding is not zero"
        return values[:count]

    assert all(isinstance(padded_values(y), jax.Array) for y in results)
    count = len(results) - len(case.mutated)
    updated = dict(zip(case.mutated, results[count:], strict=True))
    return Outcome([*map(unpadded, results[:count])], updated, gradients)


def arguments_of(case, call):
    return converted(case.arguments(call), jnp.array)


def eager(case):
    with dtypes_for(case), limit(case.has_state and case.wanted, "has a state"):
        function, key = with_gradients(case), jax.random.key(case.seed)
        for call in case.calls:
            expected = plain(case, call, key)
            cotangents = cotangents_for(case, expected, 0)
            found = function(arguments_of(case, call), call.attributes, key, cotangents)
            case.compare(outcome_of(case, *found), expected)


def jit(case):
    with dtypes_for(case), limit(case.has_state, "has a state"):
        key, calls, attributes = jax.random.key(case.seed), case.calls[:2], case.first.attributes
        expected = [plain(case, call, key) for call in calls]
        function = with_gradients(case, capacity := capacity_for(case, expected))
        may_vary = jax.config.jax_enable_x64 and case.one_in(2)
        floats = {k: x for k, x in attributes.items() if may_vary and type(x) is float}
        compiled = jax.jit(lambda x, floats, *rest: function(x, attributes | floats, *rest))
        for call, each in zip(calls, expected, strict=True):
            cotangents = cotangents_for(case, each, capacity)
            found = compiled(arguments_of(case, call), floats, key, cotangents)
            case.compare(outcome_of(case, *found), each)


def vmap(case):
    def stacked(trees):
        return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)

    with dtypes_for(case), limit(case.has_state, "has a state"):
        (items, mapped), keys = case.items(), jax.random.split(jax.random.key(case.seed))
        expected = [plain(case, call, keys[k], k) for k, call in enumerate(items)]
        function = with_gradients(case, capacity := capacity_for(case, expected))
        each = [arguments_of(case, call) for call in items]
        arguments = each[0] | {name: stacked([x[name] for x in each]) for name in mapped}
        axes = {name: 0 if name in mapped else None for name in arguments}
        cotangents = stacked([cotangents_for(case, expected[k], capacity, k) for k in range(2)])
        attributes = case.first.attributes
        batched = jax.vmap(lambda x, *rest: function(x, attributes, *rest), (axes, 0, 0))
        found = (batched if case.one_in(4) else jax.jit(batched))(arguments, keys, cotangents)
        for k in range(2):
            item = jax.tree.map(lambda y, k=k: jnp.asarray(np.asarray(y)[k]), found)
            case.compare(outcome_of(case, *item), expected[k], case.may_fold())
