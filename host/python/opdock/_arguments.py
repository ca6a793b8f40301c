"""The user's arguments as operands, and operands as the user's results."""

from __future__ import annotations

from collections.abc import Sequence
from sys import modules
from typing import Any

import numpy as np

from opdock._core import framework as _arrays
from opdock._core.binding import Binding
from opdock._core.entries import entries_of, is_scipy, rearranges_in_place
from opdock._core.framework import Array
from opdock._core.pattern import Operand
from opdock._descriptors import GRAPH, MUTATED
from opdock._errors import Error, within
from opdock._graph import Graph
from opdock._tensor import Tensor

# ---- From the user's objects ---------------------------------------------------------------------


def _operand(value: Any, flags: int, borrow: bool) -> Operand | None:
    """If it may `borrow`, the pattern is good for one call only."""
    if value is None:
        return None
    to_array = _arrays.writable if flags & MUTATED else _arrays.as_array
    if isinstance(value, (Tensor, Graph)):
        pattern, values = value._operand()
        if flags & MUTATED and isinstance(value, Tensor) and not value._has_values(values):
            raise Error("cannot update values that are sorted from a parameter; pass the parameter")
        return Operand(pattern, None if values is None else to_array(values))
    entries = entries_of(value, as_graph=bool(flags & GRAPH))
    if entries is None:
        if isinstance(value, list | tuple) and not value:
            value = np.empty(0, np.int64)  # NumPy would say float64, but such a list is of ids
        return Operand(None, to_array(value))
    if flags & GRAPH:
        return Operand(entries.to_graph(borrow=borrow), None)
    operand = entries.to_operand(borrow=borrow)
    converted = rearranges_in_place(value) and value.format not in ("csr", "csc", "coo")
    if flags & MUTATED and (converted or operand.values is not entries.values):
        raise Error(
            "cannot update a matrix in place unless it is csr, csc or coo, "
            "sorted and free of repeats"
        )
    return operand


def check_edge_order(
    binding: Binding,
    given: Sequence[Any],
    inputs: Sequence[Operand | None],
    others: Sequence[Array],
) -> None:
    """Refuses an array with an item for each edge of a graph whose edges have two orders."""
    for value, graph, argument in zip(given, inputs, binding.inputs, strict=False):
        if not (argument.flags & GRAPH and graph and graph.pattern and graph.pattern.in_doubt()):
            continue
        for array in others:
            is_own = isinstance(value, Tensor) and value._has_values(array)
            if array is not None and tuple(array.shape[:1]) == (graph.pattern.nnz,) and not is_own:
                raise Error(
                    f"{binding.name}: {argument.name}: its entries were not given in storage "
                    "order, so the order of its edges is in doubt; pass "
                    'opdock.Graph(tensor, order="given") or opdock.Graph(tensor, order="storage")'
                )


def dense_values(operands: Sequence[Operand | None]) -> list[Array]:
    return [each.values for each in operands if each and each.pattern is None]


def operands(binding: Binding, given: Sequence[Any], borrow: bool) -> list[Operand | None]:
    if len(given) > len(binding.inputs):
        raise Error(
            f"{binding.name}: takes {len(binding.inputs)} inputs "
            f"({', '.join(item.name for item in binding.inputs)}) but got {len(given)}; "
            "attributes go by keyword"
        )
    made = []
    for value, argument in zip(given, binding.inputs, strict=False):
        try:
            made.append(_operand(value, argument.flags, borrow))
        except Error as error:
            raise within(f"{binding.name}: {argument.name}", error) from None
    return made


def _one_for_each_result(binding: Binding, what: str, items: Sequence[Any]) -> Sequence[Any]:
    if len(items) != binding.num_results:
        raise Error(
            f"{binding.name}: has {binding.num_results} results, but got {len(items)} {what}"
        )
    return items


def targets(binding: Binding, out: Any) -> list[Array | None]:
    if out is None:
        return []
    arrays = _one_for_each_result(binding, "in out", out if isinstance(out, tuple) else [out])
    try:
        return [None if array is None else _arrays.writable(array) for array in arrays]
    except Error as error:
        raise within(f"{binding.name}: out", error) from None


def gradients(binding: Binding, grads: Sequence[Any]) -> list[Operand | None]:
    if binding.num_results > 1 and len(grads) == 1 and isinstance(grads[0], tuple):
        grads = grads[0]
    _one_for_each_result(binding, "gradients", grads)
    try:
        return [_operand(grad, 0, borrow=True) for grad in grads]
    except Error as error:
        raise within(f"{binding.name}: a result's gradient", error) from None


def torch_tensors(given: Sequence[Any], out: Sequence[Array | None]) -> list[Array]:
    if "torch" not in modules:
        return []
    values = [value._values if isinstance(value, Tensor) else value for value in given]
    return [*filter(_arrays.is_torch, [*values, *out])]


def is_float(operand: Operand | None) -> bool:
    values = operand and operand.values
    return values is not None and any(
        kind in _arrays.dtype_name(values) for kind in ("float", "complex")
    )


# ---- To the user's objects -----------------------------------------------------------------------


def first_scipy(given: Sequence[Any], inputs: Sequence[Operand | None]) -> Any:
    """The first sparse input if all of them are SciPy's, and otherwise None."""
    sparse = [value for value, each in zip(given, inputs, strict=True) if each and each.pattern]
    return sparse[0] if sparse and all(map(is_scipy, sparse)) else None


def result(output: Operand, scipy_like: Any, dense_like: Any) -> Any:
    """`*` multiplies matrices and their elements in different classes, so the class is kept."""
    if output.pattern is None:
        values: Any = output.values
        is_matrix = isinstance(dense_like, np.matrix) and type(values) is np.ndarray
        return values.view(np.matrix) if is_matrix and values.ndim == 2 else values
    tensor = Tensor(*output)
    if scipy_like is None or tensor.stype == "row_sparse" or tensor.dtype == "float16":
        return tensor
    scipy = modules["scipy.sparse"]
    is_array = isinstance(scipy_like, getattr(scipy, "sparray", ()))
    kind = getattr(scipy, f"{tensor.stype}_{'array' if is_array else 'matrix'}")
    return kind((tensor.values, tensor.indices, tensor.indptr), shape=tensor.shape)


def results(
    binding: Binding, given: Sequence[Any], outputs: Sequence[Operand], out: Any, scipy_like: Any
) -> Any:
    dense_like = next((value for value in given if isinstance(value, np.ndarray)), None)
    made = [result(output, scipy_like, dense_like) for output in outputs[: binding.num_results]]
    for i, target in enumerate(out if isinstance(out, tuple) else [out]):
        if target is not None:
            made[i] = target
    return packed(made)


def packed(items: Sequence[Any]) -> Any:
    """None, one result or a tuple."""
    return tuple(items) if len(items) > 1 else items[0] if items else None
