"""A call under torch.compile. Dynamo traces this module, and so never meets the extension.

The call becomes one of a torch custom operator, which _custom_op.py defines on first use.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.fx.experimental.symbolic_shapes import guard_scalar

from opdock import _native
from opdock._arguments import packed
from opdock._core.pattern import Pattern
from opdock._descriptors import GRAPH, MUTATED
from opdock._frameworks.torch.autograd import Recorded, draw_key, record
from opdock._frameworks.torch.custom_op import define, snapshot
from opdock._frameworks.torch.symbolic import UNKNOWN
from opdock._graph import Graph
from opdock._operator import Operator, sparse_result
from opdock._tensor import Tensor

# Dynamo itself breaks the graph at one of torch's sparse layouts.
_TRACEABLE = Tensor, Graph, torch.Tensor, np.ndarray, type(None)

# After a graph break Dynamo would trace the package's eager code, forward and backward.
_untraced = torch.compiler.disable(
    reason="an opdock call compiles only with dense or prepared inputs whose edges have one order, "
    "in reverse mode, and without sparse_grad"
)
_call_eagerly = _untraced(Operator._call)
_native.use_tensor_maker(_untraced(sparse_result))
_native.use_recorder(_untraced(record))
Recorded.backward = staticmethod(_untraced(Recorded.backward))  # type: ignore[method-assign]


def call(operator: Operator, inputs: Sequence[Any], keywords: dict[str, Any]) -> Any:
    """A call in a process that has loaded Dynamo, which may or may not be tracing it."""
    if torch.compiler.is_compiling():
        given, out, attributes = operator._sort(inputs, keywords)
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
    flags = operator._input_flags
    can_order = hasattr(torch.library, "EffectType") and not any(each & MUTATED for each in flags)
    if operator._descriptor.stateful and operator._bound is not None and not can_order:
        return False
    for i, value in enumerate(given):
        if not isinstance(value, _TRACEABLE):
            return False
        if i < len(flags) and isinstance(value, (Tensor, Graph)) and value._pattern is not None:
            if flags[i] & GRAPH and value._pattern.in_doubt():
                return False
            if flags[i] & MUTATED and type(value) is not Tensor:
                return False
    return True


def _is_array(value: Any) -> bool:
    """Dynamo sees NumPy's scalars as arrays too."""
    return isinstance(value, (torch.Tensor, np.ndarray, np.generic))


def _trace(operator: Operator, given: list[Any], out: Any, attributes: dict[str, Any]) -> Any:
    patterns, values, are_numpys = [], [], []
    for each in given:
        pattern, array = _parts(each)
        patterns.append(pattern)
        values.append(None if array is None else torch.as_tensor(array))
        are_numpys.append(isinstance(array, np.ndarray))
    tokens = [None if each is None else torch.as_tensor(each.token) for each in patterns]
    sizes = [size for each in patterns if each is not None for size in each.shape]

    names = tuple(name for name, value in attributes.items() if _is_array(value))
    variables = [torch.as_tensor(attributes[name]).detach() for name in names]
    constants = tuple((k, _constant(value)) for k, value in attributes.items() if k not in names)
    definition = define(operator._id, constants, _kinds(patterns, values, False), names, *variables)
    if not definition:
        kinds = _kinds(patterns, values, True)
        definition = define(operator._id, constants, kinds, names, *variables)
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


def _parts(value: Any) -> tuple[Pattern | None, Any]:
    if isinstance(value, Tensor):
        return value._pattern, value._values
    if isinstance(value, Graph):
        return value._pattern, None
    return None, value


def _kinds(patterns: list[Pattern | None], values: list[Any], fixed: bool) -> tuple[Any, ...]:
    """For each input, the fields of a _custom_op.Kind."""
    kinds: list[Any] = []
    for i, array in enumerate(values):
        pattern = patterns[i]
        if pattern is None and array is None:
            kinds.append(None)
            continue
        stype, shape = ("dense", array.shape) if pattern is None else (pattern.stype, pattern.shape)
        sizes = tuple(guard_scalar(size) if fixed else UNKNOWN for size in shape)
        dtype, device = (None, None) if array is None else (array.dtype, array.device)
        kinds.append((stype, sizes, dtype, device))
    return tuple(kinds)


def _constant(value: Any) -> Any:
    """Attributes are parsed once, so each value of one gets a graph of its own."""
    if isinstance(value, (list, tuple)):
        return tuple(_constant(item) for item in value)
    return guard_scalar(value) if isinstance(value, (bool, int, float)) else value
