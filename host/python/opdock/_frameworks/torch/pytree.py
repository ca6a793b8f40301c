"""opdock.Tensor and opdock.Graph as pytrees, so that they can be the inputs of an exported program.

Their leaves are the values, if any, the arrays of the flat call, and the slots of a given order.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch
from torch.utils import _pytree

from opdock._core.framework import Array, framework_of
from opdock._core.pattern import Pattern
from opdock._frameworks.torch import parameters, patterns, watchers
from opdock._graph import Graph
from opdock._tensor import Tensor


def _flatten(operand: Tensor | Graph) -> tuple[list[Array], str]:
    """The context has the storage type, and then a word for each optional leaf."""
    pattern, values = operand._pattern, operand._writable if isinstance(operand, Tensor) else None
    leaves = [] if values is None else [patterns.from_outside(values)]
    if pattern is None:
        return leaves, "dense"
    arrays, slots = patterns.copies_of(pattern)
    is_internal = torch.compiler.is_dynamo_compiling() and not torch.compiler.is_exporting()
    if slots is None and values is not None and not is_internal:
        # A program must take a matrix whether or not its entries happened to come in order.
        slots = getattr(pattern.indices, "slots_in_order", None)
        slots = torch.arange(pattern.nnz, device=arrays[0].device) if slots is None else slots
    words = [pattern.stype, *["ids"] * pattern.indices.is_graph, *["slots"] * (slots is not None)]
    return [*leaves, *arrays, *([] if slots is None else [slots])], " ".join(words)


def _pattern(arrays: list[Any], context: str) -> Any:
    """The leaves may be any objects."""
    stype, *words = context.split()
    if stype == "dense":
        return None
    slots = arrays.pop() if "slots" in words else None
    if not _is_in_order(slots):
        return patterns.listed(stype, "ids" in words, arrays, slots)
    indices = patterns.Listed(stype, "ids" in words, arrays)
    indices.slots_in_order = slots
    return Pattern(indices, stype)


def _is_in_order(slots: Any) -> bool:
    if not isinstance(slots, torch.Tensor) or torch.compiler.is_compiling():
        return False
    slots = watchers.unwrapped(slots)
    if watchers.is_tracing() or watchers.is_opaque(slots):
        return False
    with watchers.unwatched():
        return bool(torch.equal(slots, torch.arange(slots.numel(), device=slots.device)))


def _tensor(leaves: Iterable[Any], context: str) -> Tensor:
    values, *arrays = leaves
    return Tensor(_pattern(arrays, context), values)


def _graph(leaves: Iterable[Any], context: str) -> Graph:
    arrays = [*leaves]
    return Graph._of(_pattern(arrays, context), framework_of(arrays[0]))


def _flatten_with_keys(operand: Tensor | Graph) -> tuple[list[Any], str]:
    leaves, context = _flatten(operand)
    return [(_pytree.SequenceKey(i), leaf) for i, leaf in enumerate(leaves)], context


def register() -> None:
    for kind in Tensor, parameters.Following, parameters.Snapshot, Graph:
        _pytree.register_pytree_node(
            kind,
            _flatten,
            _graph if kind is Graph else _tensor,
            serialized_type_name=f"opdock.{kind.__name__}",
            flatten_with_keys_fn=_flatten_with_keys,
        )
