"""The user's arguments as operands, and operands as the user's results."""

from __future__ import annotations

from collections.abc import Sequence
from sys import modules
from typing import Any

import numpy as np

from opdock import _arrays
from opdock._arrays import Array
from opdock._binding import Binding
from opdock._descriptors import GRAPH, MUTATED
from opdock._entries import entries_of, is_scipy
from opdock._errors import Error, within
from opdock._graph import Graph
from opdock._pattern import Operand
from opdock._tensor import Tensor

# ---- From the user's objects ---------------------------------------------------------------------


def _operand(value: Any, flags: int, borrow: bool) -> Operand | None:
    """Unless it may `borrow` for one call, it does not change with the user's SciPy matrix."""
    if value is None:
        return None
    if isinstance(value, (Tensor, Graph)):
        pattern, values = value._operand()
        return Operand(pattern, None if values is None else _arrays.as_array(values))
    entries = entries_of(value, as_graph=bool(flags & GRAPH))
    if entries is None:
        if isinstance(value, list | tuple) and not value:
            value = np.empty(0, np.int64)  # NumPy would say float64, but such a list is of ids
        return Operand(None, _writable(value) if flags & MUTATED else _arrays.as_array(value))
    if flags & GRAPH:
        return Operand(entries.to_graph(borrow=borrow), None)
    operand = entries.to_operand(borrow=borrow)
    in_place = operand.values is entries.values and (
        not is_scipy(value) or value.format in ("csr", "csc", "coo")
    )
    if flags & MUTATED and not in_place:
        raise Error("cannot update a matrix in place unless it is sorted and free of repeats")
    if is_scipy(value) and not (borrow or flags & MUTATED):
        return Operand(operand.pattern, np.array(operand.values))
    return operand


def _writable(value: Any) -> Array:
    array = _arrays.as_array(value)
    if not _arrays.same_memory(array, value):
        raise Error(
            f"cannot write into this {type(value).__name__}, only into a NumPy array "
            "in native byte order or a torch tensor"
        )
    return array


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
        return [None if array is None else _writable(array) for array in arrays]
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
    values = [value.values if isinstance(value, Tensor) else value for value in given]
    return [*filter(_arrays.is_torch, [*values, *out])]


def is_float(operand: Operand | None) -> bool:
    values = operand and operand.values
    return values is not None and any(
        kind in _arrays.dtype_name(values) for kind in ("float", "complex")
    )


# ---- To the user's objects -----------------------------------------------------------------------


def all_sparse_are_scipy(given: Sequence[Any], inputs: Sequence[Operand | None]) -> bool:
    sparse = [value for value, each in zip(given, inputs, strict=True) if each and each.pattern]
    return bool(sparse) and all(map(is_scipy, sparse))


def result(output: Operand, as_scipy: bool) -> Any:
    if output.pattern is None:
        return output.values
    tensor = Tensor(*output)
    has_format = tensor.stype != "row_sparse" and tensor.dtype != "float16"
    return tensor.to_scipy() if as_scipy and has_format else tensor


def results(binding: Binding, outputs: Sequence[Operand], out: Any, as_scipy: bool) -> Any:
    made = [result(output, as_scipy) for output in outputs[: binding.num_results]]
    for i, target in enumerate(out if isinstance(out, tuple) else [out]):
        if target is not None:
            made[i] = target
    return packed(made)


def packed(items: Sequence[Any]) -> Any:
    """None, one result or a tuple."""
    return tuple(items) if len(items) > 1 else items[0] if items else None
