"""A seed's case, what the plain call gives for it, and the comparison with what a route gives."""

import contextlib
import functools
import random
import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import opdock
import pytest
from opdock import _native
from samples import as_tuple, built_plugins, draw_varied_calls, numpy_key

ml_dtypes = pytest.importorskip("ml_dtypes")


class Outcome(NamedTuple):
    results: tuple
    inputs: dict  # These are the values of each input after the call.
    gradients: dict | None  # A route that has none gives None.


class Refused(Exception):
    """The route has refused the case, for a limit that its manual page states."""


@contextlib.contextmanager
def limit(applies, message):
    """If a limit applies to the case, the block must raise an error that has this message."""
    if not applies:
        yield
        return
    with pytest.raises(Exception, match=re.escape(message)):
        yield
    raise Refused(message)


# ---- Values --------------------------------------------------------------------------------------


def values_of(value):
    return value.values if isinstance(value, opdock.Tensor) else value


def with_values(like, values):
    return like.with_values(values, order="storage") if isinstance(like, opdock.Tensor) else values


def converted(operands, convert):
    """The same patterns and graphs, with `convert` applied to all values."""
    return {
        name: x if isinstance(x, opdock.Graph) else with_values(x, convert(values_of(x)))
        for name, x in operands.items()
    }


def is_float(value):
    return "float" in str(value.dtype)


def to_numpy(array):
    return opdock.tensor(array).to_numpy()


def parts(result):
    """A result's storage type and shape, its index arrays, and its values without any padding."""
    tensor = opdock.tensor(result)
    values = to_numpy(tensor.values)
    if tensor.stype == "dense":
        return ("dense", tensor.shape), [], values
    indices = [to_numpy(x).tolist() for x in (tensor.indptr, tensor.indices) if x is not None]
    assert not values[tensor.nnz :].any(), "the padding is not zero"
    return (tensor.stype, tensor.shape), indices, values[: tensor.nnz]


def assert_same(what, found, expected, is_regrouped):
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape), what
    if found.tobytes() == expected.tobytes():
        return
    if is_regrouped and is_float(expected):
        eps, exact = float(ml_dtypes.finfo(expected.dtype).eps), expected.astype(float)
        of_sums = 64 * min(eps, 2**-23) * np.abs(exact[np.isfinite(exact)]).max(initial=1)
        np.testing.assert_allclose(found.astype(float), exact, eps, of_sums, err_msg=what)
        return
    bits = [np.frombuffer(x.tobytes(), np.uint8).reshape(x.size, -1) for x in (found, expected)]
    places = np.flatnonzero((bits[0] != bits[1]).any(1))
    raise AssertionError(
        f"{what} differs in {len(places)} of {found.size} values; value {places[0]} is "
        f"{found.flat[places[0]]!r}, and the plain call gives {expected.flat[places[0]]!r}"
    )


# ---- Cases ---------------------------------------------------------------------------------------


@functools.cache
def all_operators():
    return [(plugin, operator) for plugin in built_plugins() for operator in plugin]


def draw_operator(seed):
    """Each operator draws its own lot, so one that only some builds have changes few seeds."""

    def lot(pair):
        kernels = sum(each.device == "cpu" for each in pair[1]._descriptor.kernels)
        return random.Random(f"{seed} {pair[1].__qualname__}").expovariate(kernels**0.5)

    return min(all_operators(), key=lot)


def as_users_write(call, descriptor):
    """Dense inputs become arrays, and the text of each attribute its Python value."""
    declared = {each.name: each for each in descriptor.attributes}
    return replace(
        call,
        inputs={
            name: x.values if getattr(x, "stype", "") == "dense" else x
            for name, x in call.inputs.items()
        },
        attributes={
            name: declared[name]._replace(default=text).default_value()
            for name, text in call.attributes.items()
        },
    )


class Case:
    """An operator and two or three calls of it, which differ in values, patterns and then sizes.

    A route's function either gets all inputs as arguments, or holds the patterns and the graphs as
    constants. It then gets only values, and all its calls have the first one's patterns.
    """

    def __init__(self, seed):
        self.seed, self.random, self.compared = seed, random.Random(seed), 0
        plugin, operator = draw_operator(seed)
        # A saved program means the plugin of its name that was loaded last.
        self.plugin = opdock.load(plugin.path)
        self.operator, descriptor = self.plugin[operator.__name__], operator._descriptor
        drawn = draw_varied_calls(plugin, operator, seed)
        self.calls = [as_users_write(call, descriptor) for call in drawn]
        self.first = first = self.calls[0]

        flags = {each.name: each.flags for each in descriptor.inputs if each.name in first.inputs}
        self.mutated = [name for name in flags if flags[name] & _native.ARG_MUTATED]
        self.wanted = self.some_of(
            name
            for name in flags
            if flags[name] & _native.ARG_DIFFERENTIABLE and is_float(first.inputs[name])
        )
        self.is_random = bool(descriptor.flags & _native.OP_RANDOM)
        self.is_bound = self.one_in(4)
        self.has_state = self.is_bound and descriptor.stateful
        if self.is_bound:
            self.fix_attributes()
        self.held = {}
        if self.one_in(2):
            self.hold_patterns()

    def __str__(self):
        return f"{self.operator.__qualname__} {self.first.description}"

    def one_in(self, odds):
        return self.random.randrange(odds) == 0

    def some_of(self, names):
        """All of them, or else at least one."""
        names = [*names]
        return [name for name in names if not self.one_in(4)] or names

    def fix_attributes(self):
        self.calls = [call for call in self.calls if call.attributes == self.first.attributes]

    def hold_patterns(self):
        self.held = {k: x for k, x in self.first.inputs.items() if not isinstance(x, np.ndarray)}
        if self.held:
            twin = self.calls[1]
            inputs = self.joined(self.arguments(twin))
            self.calls = [self.first, replace(twin, inputs=inputs)]

    def items(self):
        """The calls of a vmap, and the names of the arguments in which they differ."""
        first, twin = map(self.arguments, self.calls[:2])
        mapped = {*self.some_of(first), *self.mutated}
        other = self.joined({name: (twin if name in mapped else first)[name] for name in first})
        return [self.first, replace(self.first, inputs=other)], mapped

    # ---- The function that a route runs ----------------------------------------------------------

    def arguments(self, call):
        return {
            name: values_of(x) if name in self.held else x
            for name, x in call.inputs.items()
            if not (name in self.held and isinstance(x, opdock.Graph))
        }

    def joined(self, arguments):
        """The inputs, in their declared order."""
        inputs = {name: with_values(self.held.get(name), x) for name, x in arguments.items()}
        return self.first.inputs | inputs

    def function(self, operator=None):
        """It takes the arguments, the attributes and a framework's options."""
        operator, held, is_bound = operator or self.operator, self.held, self.is_bound
        if is_bound:
            operator = operator.bind(**self.first.attributes)

        def function(arguments, attributes, **options):
            inputs = {name: with_values(held.get(name), x) for name, x in arguments.items()}
            return operator(**{**held, **inputs}, **({} if is_bound else attributes), **options)

        return function

    def cotangent(self, place, like, item=0):
        """The gradient of a result's values. More rows leave those before them as they were."""
        numbers = np.random.default_rng([self.seed, place, item]).uniform(-2, 2, tuple(like.shape))
        return numbers.astype(str(like.dtype).removeprefix("torch."))

    # ---- The plain call --------------------------------------------------------------------------

    def plain(self, call, key=None, item=0, operator=None, frozen=False):
        """NumPy and `vjp`. With no key, a random operator draws one from the case's seed."""
        inputs = converted(call.inputs, np.copy)
        given = {
            name: x.freeze() if frozen and isinstance(x, opdock.Tensor) else x
            for name, x in inputs.items()
        }
        opdock.set_seed(self.seed)
        operator = operator or self.operator
        with numpy_key(key):
            found, pullback = operator.vjp(**given, **call.attributes)
        results, gradients = as_tuple(found), {}
        if self.wanted:
            cotangents = [
                with_values(y, self.cotangent(i, values_of(y), item)) if is_float(y) else None
                for i, y in enumerate(results)
            ]
            names = [each.name for each in operator._descriptor.inputs]
            each = dict(zip(names, pullback(*cotangents), strict=False))
            gradients = {name: values_of(each[name]) for name in self.wanted}
        return Outcome(results, inputs, gradients)

    def compare(self, found, expected, is_regrouped=False):
        """Demands the same bits, unless the route may have added the terms in other groups."""
        for i, pair in enumerate(zip(found.results, expected.results, strict=True)):
            (*form, values), (*expected_form, expected_values) = map(parts, pair)
            assert form == expected_form, f"the pattern of result {i} differs"
            assert_same(f"result {i}", values, expected_values, is_regrouped)
        assert {*self.mutated} <= found.inputs.keys()
        for name, after in found.inputs.items():
            if not isinstance(after, opdock.Graph):
                pair = (to_numpy(values_of(x)) for x in (after, expected.inputs[name]))
                assert_same(f"input {name}, after the call,", *pair, False)
        for name in self.wanted if found.gradients is not None else ():
            pair = to_numpy(found.gradients[name]), expected.gradients[name]
            assert_same(f"the gradient of {name}", *pair, is_regrouped)
        self.compared += 1

    def may_fold(self):
        """Whether vmap may make one wider call, in which a kernel groups its sums differently."""
        return "batch" in (self.operator._binding(self.first.attributes).shapes or "")
