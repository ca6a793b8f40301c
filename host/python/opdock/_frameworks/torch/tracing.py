"""A call under torch.compile. Dynamo traces this module, and so never meets the extension.

The call becomes one of a torch custom operator, which custom_op.py defines on first use.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.fx.experimental.symbolic_shapes import guard_scalar

from opdock._arguments import packed
from opdock._core.pattern import Pattern
from opdock._frameworks.torch.autograd import draw_key
from opdock._frameworks.torch.custom_op import define, snapshot
from opdock._graph import Graph
from opdock._native import ARG_GRAPH, ARG_MUTATED, UNKNOWN
from opdock._operator import Operator
from opdock._tensor import Tensor

# Dynamo itself breaks the graph at one of torch's sparse layouts.
_TRACEABLE = Tensor, Graph, torch.Tensor, np.ndarray, type(None)


@torch.compiler.disable(  # type: ignore[untyped-decorator]
    reason="an opdock call compiles only with arrays and prepared tensors as inputs, with no array "
    "inside a list attribute, with edges that have one order, in reverse mode, "
    "and without sparse_grad"
)
def _call_eagerly(operator: Operator, inputs: Sequence[Any], keywords: dict[str, Any]) -> Any:
    return operator(*inputs, **keywords)


def call(operator: Operator, inputs: Sequence[Any], keywords: dict[str, Any]) -> Any:
    given, out, attributes = operator._split_keywords(inputs, keywords)
    if _can_trace(operator, given, attributes):
        return _trace(operator, given, out, attributes)
    return _call_eagerly(operator, inputs, keywords)


def _can_trace(operator: Operator, given: list[Any], attributes: dict[str, Any]) -> bool:
    """Whether a graph can hold the call. If not, the eager call runs it or says what is wrong."""
    if torch.autograd.forward_ad._current_level >= 0:
        return False
    if {**(operator._bound or {}), **attributes}.get("sparse_grad") is not None:
        return False
    for value in attributes.values():
        if isinstance(value, (list, tuple)) and any(_is_array(item) for item in value):
            return False
        if isinstance(value, torch.Tensor) and value.requires_grad and torch.is_grad_enabled():
            return False
    flags = [each.flags for each in operator._descriptor.inputs]
    can_order = hasattr(torch.library, "EffectType") and not any(
        each & ARG_MUTATED for each in flags
    )
    if operator._descriptor.stateful and operator._bound is not None and not can_order:
        return False
    for i, value in enumerate(given):
        if not isinstance(value, _TRACEABLE):
            return False
        if i < len(flags) and isinstance(value, (Tensor, Graph)) and value._pattern is not None:
            if flags[i] & ARG_GRAPH and value._pattern.in_doubt():
                return False
            if flags[i] & ARG_MUTATED and type(value) is not Tensor:
                return False
    return True


def _is_array(value: Any) -> bool:
    """Dynamo sees NumPy's scalars as arrays too."""
    return isinstance(value, (torch.Tensor, np.ndarray, np.generic))


def _trace(operator: Operator, given: list[Any], out: Any, attributes: dict[str, Any]) -> Any:
    patterns, values, are_numpys = [], [], []
    for each in given:
        is_operand = isinstance(each, (Tensor, Graph))
        pattern, array = (each._pattern, each._values) if is_operand else (None, each)
        patterns.append(pattern)
        values.append(None if array is None else torch.as_tensor(array))
        are_numpys.append(isinstance(array, np.ndarray))
    tokens = [None if each is None else torch.as_tensor(each.token) for each in patterns]
    sizes = [size for each in patterns if each is not None for size in each.shape]

    names = tuple(name for name, value in attributes.items() if _is_array(value))
    variables = [torch.as_tensor(attributes[name]).detach() for name in names]
    constants = tuple((k, _constant(value)) for k, value in attributes.items() if k not in names)
    definition = define(
        operator._id, constants, _outlines(patterns, values, False), names, *variables
    )
    if not definition:
        outlines = _outlines(patterns, values, True)
        definition = define(operator._id, constants, outlines, names, *variables)
    name, stypes, num_results, random, read = definition
    if torch.is_grad_enabled() and any(each is not None and each.requires_grad for each in values):
        values = [snapshot(x) if are_numpys[i] and read[i] else x for i, x in enumerate(values)]
    key = draw_key() if random else None
    returned = getattr(torch.ops.opdock, name)(*values, *tokens, key, *variables, sizes)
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


def _outlines(patterns: list[Pattern | None], values: list[Any], fixed: bool) -> tuple[Any, ...]:
    """For each input, the fields of a custom_op.Outline."""
    outlines: list[Any] = []
    for i, array in enumerate(values):
        pattern = patterns[i]
        if pattern is None and array is None:
            outlines.append(None)
            continue
        stype, shape = ("dense", array.shape) if pattern is None else (pattern.stype, pattern.shape)
        sizes = tuple(guard_scalar(size) if fixed else UNKNOWN for size in shape)
        dtype, device = (None, None) if array is None else (array.dtype, array.device)
        outlines.append((stype, sizes, dtype, device))
    return tuple(outlines)


def _constant(value: Any) -> Any:
    """Attributes are parsed once, so each value of one gets a graph of its own."""
    if isinstance(value, (list, tuple)):
        return tuple(_constant(item) for item in value)
    return guard_scalar(value) if isinstance(value, (bool, int, float)) else value
