"""Patterns as torch tensors, which is how a graph, a pytree and a module hold them."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch
from numpy.typing import NDArray

from opdock import _native
from opdock._core.framework import Array, framework_named, to_numpy
from opdock._core.pattern import GivenOrder, Pattern, Prepared, SharedValues
from opdock._frameworks.torch import watchers
from opdock._native import Handle


def carrier(shape: Sequence[Any]) -> Array:
    """An empty tensor through which a graph knows these sizes."""
    return torch.empty((0, *shape), dtype=torch.bool, device="cpu")


def _lend(indices: Prepared) -> tuple[Array, ...]:
    """Gives views of the host's memory, or on a GPU copies, and pins them to their pattern."""
    names = ["indices"] if indices.stype == "row_sparse" else ["indptr", "indices"]
    views = [indices.handle.index_view(name) for name in names + ["edge_ids"] * indices.is_graph]
    framework = framework_named("torch")
    with watchers.unwatched():
        arrays: list[Array] = [view and framework.from_handle(view) for view in views]
        if arrays[-1] is None:  # One compiled graph then serves sorted and unsorted edges.
            arrays[-1] = torch.arange(indices.nnz, dtype=arrays[0].dtype, device=arrays[0].device)
        for array in arrays:  # Dynamo would tie its length to any size that happens to equal it.
            torch._dynamo.maybe_mark_dynamic(array, 0)
        arrays.append(carrier(indices.shape))
        pin = _native.flat_pin(indices.handle, (*map(framework.to_handle, arrays),))
    indices.owner = indices.owner, pin
    return (*arrays,)


def sharing(array: NDArray[Any]) -> Array:
    """torch.from_numpy, which also takes the bfloat16 of ml_dtypes."""
    if not array.size:  # torch.export cannot save an empty tensor whose storage has an address.
        return torch.empty(array.shape, dtype=getattr(torch, array.dtype.name), device="cpu")
    if array.itemsize == 2 and array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view("int16")).view(torch.bfloat16)
    return torch.from_numpy(array)


def _view(array: NDArray[Any]) -> tuple[Array, ...]:
    with watchers.unwatched():
        return (sharing(array),)


Prepared._make_arrays = _lend
GivenOrder._make_arrays = lambda given: _view(given.slots())
SharedValues._make_arrays = lambda shared: _view(shared.lend())


class Listed:
    """Indices that are torch's tensors. The host validates them when it first needs them."""

    # A pytree's slots, if they were in order. torch.export needs the very same leaf back.
    slots_in_order: Array = None

    def __init__(self, stype: str, is_graph: bool, arrays: Sequence[Array]) -> None:
        self.stype, self.is_graph, self.arrays = stype, is_graph, (*arrays,)

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.arrays[-1].shape[1:],)

    @property
    def nnz(self) -> int:
        count: int = self.arrays[-2].shape[0]
        return count

    @property
    def real_nnz(self) -> int:
        return self.nnz

    @property
    def symbolic_part(self) -> Array:
        return self.arrays[-2]

    @functools.cached_property
    def handle(self) -> Handle:
        handles = map(framework_named("torch").to_handle, self.arrays)
        return _native.flat_pattern(self.stype + "_graph" * self.is_graph, (*handles,))


class ListedOrder(GivenOrder):
    """The given order of entries, as a tensor of their slots."""

    arrays: Any = None  # This hides the base class's, which Dynamo could not set.

    def __init__(self, slots: Array) -> None:
        self.arrays = (slots,)

    @property
    def count(self) -> int:  # type: ignore[override]
        count: int = self.arrays[0].shape[0]
        return count

    def slots(self) -> NDArray[Any]:
        return to_numpy(self.arrays[0])


def listed(stype: str, is_graph: bool, arrays: Sequence[Array], slots: Array = None) -> Pattern:
    given = None if slots is None else ListedOrder(slots)
    return Pattern(Listed(stype, is_graph, arrays), stype, given)


def arrays_of(pattern: Pattern) -> list[Array]:
    """The pattern's arrays in the flat call. Nothing may write to them."""
    *arrays, shape = map(from_outside, pattern.indices.arrays)
    is_held = torch.compiler.is_exporting() and not isinstance(pattern.indices, Listed)
    if is_held and torch.compiler.is_dynamo_compiling():
        for array in arrays:  # A saved program cannot be loaded if a constant's size is a symbol.
            torch._dynamo.mark_static(array)
    return [*arrays, shape.transpose(1, 2) if pattern.is_transposed else shape]


def copies_of(pattern: Pattern) -> tuple[list[Array], Array | None]:
    """The pattern's arrays, and the slots of its given order, for a holder that may write."""
    arrays, given = arrays_of(pattern), pattern.given
    if not isinstance(pattern.indices, Listed):
        arrays = [array.clone() for array in arrays]
    slots = given and given.arrays[0]
    if given and not isinstance(given, ListedOrder):
        slots = from_outside(slots).to(arrays[0].device, copy=True)
    return arrays, slots


def from_outside(array: Array) -> Array:
    """Any framework's array, as a tensor that the active tracer accepts, with no copy if it can."""
    if torch.compiler.is_dynamo_compiling():
        return torch.as_tensor(array)
    if not isinstance(array, torch.Tensor):
        with watchers.unwatched():
            array = framework_named("torch").export(None, array)
    mode = torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE)
    if mode and not mode.allow_non_fake_inputs and type(array) is torch.Tensor:
        return torch.ops.aten.lift_fresh_copy(array)
    return array


def as_graph(arrays: list[Array]) -> list[Array]:
    """A matrix has no edge ids, which makes each edge's number its position."""
    return arrays if len(arrays) == 4 else [*arrays[:2], arrays[1].new_empty(0), arrays[2]]
