"""Normalises what the extension cannot read as it is, and gives results the user's classes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from opdock import _native
from opdock._core.binding import Binding
from opdock._core.entries import entries_of, to_graph, to_tensor
from opdock._core.framework import (
    Array,
    Framework,
    Patterns,
    Values,
    dtype_name,
    framework_of,
    leading_framework,
)
from opdock._core.naming import Outline
from opdock._core.pattern import Pattern
from opdock._core.rules import ignores_nnz
from opdock._descriptors import Descriptor, python_name
from opdock._errors import Error, within
from opdock._graph import Graph
from opdock._tensor import Tensor

NO_GRADIENT = "an attribute gets no gradient; pass its .detach(), or use an input"

_PLAIN = {type(None), bool, int, float, str, np.ndarray}
_MAX_ITEMS = 64  # A longer list is an input's values, and no list of symbolic sizes.

# ---- From the user's objects ---------------------------------------------------------------------


def tracer_of(inputs: Sequence[Any], attributes: dict[str, Any]) -> Framework | None:
    """The framework that must see this call as one of its own operators, if any."""
    for value in (*inputs, *attributes.values()):
        for item in value[:_MAX_ITEMS] if type(value) in (list, tuple) else (value,):
            if type(item) in _PLAIN:
                continue
            for part in item._parts() if isinstance(item, Tensor | Graph) else (item,):
                if (framework := framework_of(part)).is_symbolic(part):
                    return framework
    return None


def plain_attributes(
    operator: str, descriptor: Descriptor, keywords: dict[str, Any]
) -> dict[str, Any]:
    """Copies each list, and replaces each array with the numbers that it holds now."""

    def plain(name: str, value: Any, is_scalar: bool) -> Any:
        if type(value) in (list, tuple):
            return type(value)(plain(name, item, False) for item in value)
        if isinstance(value, np.generic) or not (framework := framework_of(value)).owns(value):
            return value
        try:
            if framework.is_tracked(value):
                raise Error(NO_GRADIENT)
            framework.to_handle(array := framework.as_array(value))  # This refuses a symbolic one.
        except Error as error:
            raise within(f"{operator}: {name}", error) from None
        array = array if hasattr(array, "tolist") else framework.to_numpy(array)
        return array.item() if is_scalar and math.prod(array.shape) == 1 else array.tolist()

    scalars = {
        python_name(a.name) for a in descriptor.attributes if a.type != _native.ATTR_INT_LIST
    }
    return {name: plain(name, value, name in scalars) for name, value in keywords.items()}


def _split(value: Any, flags: int, borrow: bool) -> tuple[Pattern | None, Array | None]:
    if value is None:
        return None, None
    is_mutated = flags & _native.ARG_MUTATED
    pattern, values = None, value
    if isinstance(value, Tensor | Graph):
        pattern, values = value._pattern, value._values
        if is_mutated and isinstance(value, Tensor) and not value._has_values(values):
            raise Error("cannot update values that are sorted from a parameter; pass the parameter")
        values = value._writable if is_mutated and isinstance(value, Tensor) else values
    elif entries := entries_of(value, as_graph=bool(flags & _native.ARG_GRAPH)):
        if flags & _native.ARG_GRAPH:
            return to_graph(entries, borrow=borrow), None
        pattern, values = to_tensor(entries, borrow=borrow)
        if is_mutated and (entries.is_converted or values is not entries.values):
            raise Error(
                "cannot update a matrix in place unless it is csr, csc or coo, "
                "sorted and free of repeats"
            )
    elif isinstance(value, list | tuple) and not value:
        values = np.empty(0, np.int64)  # NumPy would say float64, but such a list is of ids.
    if values is None:
        return pattern, None
    framework = framework_of(values)
    return pattern, framework.writable(values) if is_mutated else framework.as_array(values)


def _one_for_each_result(binding: Binding, what: str, items: Sequence[Any]) -> Sequence[Any]:
    if len(items) != binding.num_results:
        raise Error(
            f"{binding.name}: has {binding.num_results} results, but got {len(items)} {what}"
        )
    return items


def split_gradients(binding: Binding, grads: Sequence[Any]) -> tuple[Patterns, Values]:
    if binding.num_results > 1 and len(grads) == 1 and isinstance(grads[0], tuple):
        grads = grads[0]
    _one_for_each_result(binding, "gradients", grads)
    try:
        pairs = [_split(grad, 0, borrow=True) for grad in grads]
    except Error as error:
        raise binding.error_in("a result's gradient", error) from None
    return tuple(pattern for pattern, _ in pairs), tuple(values for _, values in pairs)


class Normalised(NamedTuple):
    """A call's arguments as the user gave them, and as the extension takes them."""

    binding: Binding
    given: Sequence[Any]
    given_out: Sequence[Any]
    framework: Framework
    patterns: Patterns
    values: Values
    out: Values

    @classmethod
    def of(
        cls,
        binding: Binding,
        given: Sequence[Any],
        out: Any,
        *,
        for_pullback: bool,
        copies: bool = False,
    ) -> Normalised:
        """`copies` says that the call will update copies of its mutated inputs."""
        if len(given) > len(binding.inputs):
            raise Error(
                f"{binding.name}: takes {len(binding.inputs)} inputs "
                f"({', '.join(item.name for item in binding.inputs)}) but got {len(given)}; "
                "attributes go by keyword"
            )
        given_out = () if out is None else out if isinstance(out, tuple) else (out,)
        if out is not None:
            _one_for_each_result(binding, "in out", given_out)
        arrays = [each._values if isinstance(each, Tensor) else each for each in given]
        # A borrowed pattern must not outlive the call, as it would on a tape.
        borrow = not for_pullback and not any(framework_of(x).is_tracked(x) for x in arrays)
        patterns, values, name = [], [], "out"
        ignored = _native.ARG_MUTATED if copies else 0
        try:
            targets = [None if x is None else framework_of(x).writable(x) for x in given_out]
            for value, argument in zip(given, binding.inputs, strict=False):
                name = argument.name
                pattern, array = _split(value, argument.flags & ~ignored, borrow)
                patterns.append(pattern)
                values.append(array)
        except Error as error:
            raise binding.error_in(name, error) from None
        framework = leading_framework([*arrays, *values, *targets])
        self = cls(binding, given, given_out, framework, (*patterns,), (*values,), (*targets,))
        self._check_edge_order([x for x, p in zip(values, patterns, strict=True) if p is None])
        return self

    def _check_edge_order(self, arrays: Sequence[Array | None]) -> None:
        """Refuses an array with an item for each edge of a graph whose edges have two orders."""
        inputs = zip(self.given, self.patterns, self.binding.inputs, strict=False)
        for place, (value, graph, argument) in enumerate(inputs):
            if not (argument.flags & _native.ARG_GRAPH and graph and graph.in_doubt()):
                continue
            is_as_long = any(
                tuple(array.shape[:1]) == (graph.nnz,)
                for array in arrays
                if not (array is None or (isinstance(value, Tensor) and value._has_values(array)))
            )
            # A graph may have just as many nodes as edges.
            if is_as_long and not ignores_nnz(self.binding, self._outlines(), place):
                raise Error(
                    f"{self.binding.name}: {argument.name}: its entries were not given in "
                    "storage order, so the order of its edges is in doubt; pass "
                    'opdock.Graph(tensor, order="given"), or order="storage"'
                )

    def _outlines(self) -> list[Outline]:
        """The inputs' storage types, ranks and dtypes."""
        return [
            Outline(
                pattern.stype if pattern else "none" if values is None else "dense",
                (_native.UNKNOWN,) * len(getattr(pattern or values, "shape", ())),
                "bool" if values is None else dtype_name(values),
            )
            for pattern, values in zip(self.patterns, self.values, strict=True)
        ]

    # ---- To the user's objects -------------------------------------------------------------------

    def results(self, outcome: _native.Outcome) -> Any:
        outlines = outcome.outlines[len(self.patterns) :][: self.binding.num_results]
        patterns = [Pattern.of_result(outline, self.patterns) for outline in outlines]
        return self.packed([*zip(patterns, outcome.values, strict=False)])

    def packed(self, outputs: Sequence[tuple[Pattern | None, Array]]) -> Any:
        self._check_edge_order([values for pattern, values in outputs if pattern is None])
        made = [self.in_users_class(pattern, values) for pattern, values in outputs]
        for i, target in enumerate(self.given_out):
            made[i] = made[i] if target is None else target
        return packed(made)

    def in_users_class(self, pattern: Pattern | None, values: Array, example: Any = None) -> Any:
        """A result takes after `example`, or else after the first input of its storage.

        A sparse one is an opdock.Tensor unless all the sparse inputs were one framework's.
        """
        alike = [
            x
            for x, p in zip(self.given, self.patterns, strict=True)
            if x is not None and bool(p) == bool(pattern)
        ]
        if alike and (pattern is None or len({*map(framework_of, alike)}) == 1):
            example = alike[0] if example is None else example
            if (result := framework_of(example).result_like(example, pattern, values)) is not None:
                return result
        return values if pattern is None else Tensor(pattern, values)


def packed(items: Sequence[Any]) -> Any:
    """None, one result or a tuple."""
    return tuple(items) if len(items) > 1 else items[0] if items else None
