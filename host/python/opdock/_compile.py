"""A call under torch.compile. Dynamo traces this module, and so never meets the extension.

The call becomes one of a torch custom operator, which _custom_op.py defines on first use.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import guard_scalar

from opdock._autograd import draw_key
from opdock._custom_op import define
from opdock._errors import Error
from opdock._graph import Graph
from opdock._operator import Operator, packed
from opdock._pattern import Pattern
from opdock._tensor import Tensor


def trace(operator: Operator, inputs: Sequence[Any], keywords: dict[str, Any]) -> Any:
    given, out, attributes = operator._sort(inputs, keywords)
    patterns, values = [], []
    for each in given:
        pattern, array = _parts(each)
        patterns.append(pattern)
        values.append(None if array is None else torch.as_tensor(array))
    tokens = [None if each is None else torch.as_tensor(each.token) for each in patterns]
    sizes = [size for each in patterns if each is not None for size in each.shape]

    name, stypes, num_results, random = define(
        operator._id,
        tuple((name, _constant(value)) for name, value in attributes.items()),
        tuple(_kind(patterns[i], values[i]) for i in range(len(given))),
    )
    key = draw_key() if random else None
    returned = getattr(torch.ops.opdock, name)(*values, *tokens, key, sizes)
    flat = [] if returned is None else [returned] if torch.is_tensor(returned) else list(returned)

    results, at = [], len(stypes)
    for i in range(num_results):
        if stypes[i] == "dense":
            results.append(flat[i])
        else:
            pattern = Pattern(flat[at], stypes[i], tuple(flat[at + 1].shape[1:]), flat[i].shape[0])
            results.append(Tensor(pattern, flat[i]))
            at += 2
    for i, target in enumerate(out if isinstance(out, tuple) else [out]):
        if target is not None:
            results[i] = target.copy_(results[i])
    return packed(results)


def _parts(value: Any) -> tuple[Pattern | None, Any]:
    if isinstance(value, Tensor):
        return value._pattern, value._values
    if isinstance(value, Graph):
        return value._pattern, None
    if hasattr(value, "tocoo"):
        raise Error("under torch.compile, prepare a SciPy matrix first with opdock.tensor()")
    return None, value


def _kind(pattern: Pattern | None, values: Any) -> Any:
    """The fields of a _custom_op.Kind."""
    if pattern is None:
        return None if values is None else ("dense", values.ndim, values.dtype, values.device)
    if values is None:
        return pattern.stype, 2, None, None
    return pattern.stype, len(pattern.shape), values.dtype, values.device


def _constant(value: Any) -> Any:
    """Attributes are parsed once, so each value of one gets a graph of its own."""
    if isinstance(value, (list, tuple)):
        return tuple(_constant(item) for item in value)
    return guard_scalar(value) if isinstance(value, (bool, int, float)) else value
