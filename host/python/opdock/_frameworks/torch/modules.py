"""Sparse tensors and graphs as submodules, whose arrays are ordinary buffers and parameters."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from opdock._core.framework import Array, framework_of
from opdock._core.pattern import Pattern
from opdock._errors import Error, within
from opdock._frameworks.torch import patterns, seal, watchers
from opdock._graph import Graph
from opdock._tensor import Holder, Tensor, tensor

# The names differ, so the state of a csr matrix is never read as that of its transpose.
_INDEX_NAMES = {
    "csr": ("crow_indices", "col_indices"),
    "csc": ("ccol_indices", "row_indices"),
    "row_sparse": ("rows",),
}


class SparseBuffer(torch.nn.Module, Holder):  # type: ignore[misc]
    """A sparse matrix or a graph that belongs to a module, and is not trained.

    Operators take it as it is. Calling it gives the Tensor or Graph that it holds now.
    """

    __module__ = "opdock.torch"

    def __init__(self, matrix_or_graph: Any) -> None:
        super().__init__()
        source = matrix_or_graph() if isinstance(matrix_or_graph, Holder) else matrix_or_graph
        operand = source if isinstance(source, Graph) else tensor(source)
        if operand._pattern is None:
            kind = type(self).__name__
            raise Error(f"{kind} takes a sparse matrix, not a dense {type(source).__name__}")
        self.stype: str = operand._pattern.stype
        self._describe(operand._pattern.indices.is_graph)
        arrays, slots = patterns.copies_of(operand._pattern)
        values = operand._values
        self._hold(None if values is None else patterns.from_outside(values).detach().clone())
        for name, array in zip(self._names, arrays, strict=True):
            self.register_buffer(name, array.to(arrays[0].device, copy=True).contiguous())
        self.register_buffer("slots", slots)
        self.register_buffer("seal", torch.tensor(seal.NUMBER, device=arrays[0].device))

    def _describe(self, has_ids: bool) -> None:
        """Sets the private fields, which a pickle does not hold."""
        self._has_ids = has_ids
        self._names = (*_INDEX_NAMES[self.stype], *["edge_ids"] * has_ids, "extent")
        self._prepared: Pattern | None = None
        self._unfixed = self._buffers

    def _tensor(self, name: str) -> Array:
        """Dynamo fixes the size of what it finds in `_buffers`, but not under another name."""
        is_compiled = torch.compiler.is_dynamo_compiling() and not torch.compiler.is_exporting()
        return self._unfixed[name] if is_compiled and name in self._unfixed else getattr(self, name)

    def _replicate_for_data_parallel(self) -> Any:
        replica = super()._replicate_for_data_parallel()
        replica._unfixed = replica._buffers
        return replica

    def _hold(self, values: Array | None) -> None:
        self.register_buffer("values", values)

    def forward(self) -> Tensor | Graph:
        *arrays, slots, values = (self._tensor(name) for name in (*self._names, "slots", "values"))
        pattern = patterns.listed(self.stype, self._has_ids, arrays, slots)
        if torch.compiler.is_compiling():
            if not torch._C._are_functorch_transforms_active():
                torch._assert_async(self.seal == seal.NUMBER, seal.BROKEN)
        elif not any(map(watchers.is_symbolic, arrays)):
            seal.check(self.seal)
            pattern = self._prepare(pattern)
        if values is None:
            return Graph._of(pattern, framework_of(arrays[0]))
        return Tensor(pattern, values)

    def _prepare(self, listed: Pattern) -> Pattern:
        """Anyone may write to a buffer or replace it, so only its contents tell what it holds."""
        kept, arrays = self._prepared, listed.indices.arrays
        is_same = kept and all(map(_are_equal, kept.indices.arrays[:-1], arrays))
        if not (kept and is_same and kept.shape == listed.shape):
            self._prepared = kept = Pattern.of(listed.handle)
        return kept if listed.given is None else kept.reordered(listed.given)

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self._tensor("extent").shape[1:],)

    @property
    def T(self) -> Tensor:
        transposed: Tensor = self().T
        return transposed

    def _kind(self) -> str:
        return f"{self.stype} {'graph' if self.values is None else 'matrix'}"

    def extra_repr(self) -> str:
        count = getattr(self, self._names[-2]).shape[0]
        return f"{self._kind()}, {'x'.join(map(str, self.shape))}, nnz={count}"

    def __getstate__(self) -> dict[str, Any]:
        private = "_has_ids", "_names", "_prepared", "_unfixed"
        return {name: each for name, each in super().__getstate__().items() if name not in private}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._describe("edge_ids" in self._buffers)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        """Takes on the saved pattern, whatever its nnz, once that and the values prove sound."""
        names = (*self._names, "seal", *["values"] * (self.values is not None))
        found = [prefix + name in state for name in names]
        errors = rest[-1]
        if any(found[: len(self._names)]):
            try:
                if not all(found):
                    raise Error(
                        f"the state has no {names[found.index(False)]}, "
                        f"so it is not that of a {self._kind()}"
                    )
                self._make_room({name: state.get(prefix + name) for name in (*names, "slots")})
            except Error as error:
                errors.append(str(within(prefix.rstrip(".") or type(self).__name__, error)))
                return
        super()._load_from_state_dict(state, prefix, *rest)

    def _make_room(self, saved: dict[str, Array]) -> None:
        if not all(torch.is_tensor(saved[name]) for name in saved if name != "slots"):
            raise Error("the state holds something that is no tensor")
        if saved["extent"].shape != self.extent.shape:
            shape = (*saved["extent"].shape[1:],)
            raise Error(f"the saved shape is {shape}, but the module's is {self.shape}")
        if not saved["extent"].is_meta:
            _check(self.stype, self._has_ids, [saved[name] for name in self._names], saved)
        for name, array in saved.items():
            own = getattr(self, name)
            if name == "values":
                if own.shape != array.shape:
                    # Only a change of dtype makes autograd forget a parameter's old shape.
                    dtype, own.grad = own.dtype, None
                    own.data = own.new_empty(0, dtype=torch.float8_e5m2)
                    own.data = own.new_empty(array.shape, dtype=dtype)
            elif (
                array is None or own is None or (own.shape, own.dtype) != (array.shape, array.dtype)
            ):
                device = self.extent.device
                setattr(
                    self, name, None if array is None else torch.empty_like(array, device=device)
                )


class SparseParameter(SparseBuffer):
    """A sparse matrix whose `values`, in storage order, are a parameter. Its pattern stays."""

    __module__ = "opdock.torch"

    def __init__(self, matrix: Any) -> None:
        super().__init__(matrix)

    def _hold(self, values: Array | None) -> None:
        if values is None or not (values.is_floating_point() or values.is_complex()):
            what = "a graph has none" if values is None else f"these are {values.dtype}"
            raise Error(f"SparseParameter trains floating-point values, but {what}")
        self.values = torch.nn.Parameter(values)


def _are_equal(a: Array, b: Array) -> bool:
    if a.device != b.device:
        return False
    return bool(np.array_equal(a.numpy(), b.numpy()) if a.is_cpu else torch.equal(a, b))


def _check(stype: str, has_ids: bool, arrays: list[Array], saved: dict[str, Array]) -> None:
    seal.check(saved["seal"])
    pattern = Pattern.of(patterns.listed(stype, has_ids, arrays).handle)
    if "values" in saved and (shape := (*saved["values"].shape,)) != pattern.values_shape():
        raise Error(f"the pattern needs values of shape {pattern.values_shape()}, not {shape}")
    slots = saved["slots"]
    if slots is not None and not (
        slots.dtype is torch.int64
        and slots.dim() == 1
        and torch.equal(slots.unique().cpu(), torch.arange(pattern.nnz))
    ):
        raise Error("its slots do not list the pattern's entries")
