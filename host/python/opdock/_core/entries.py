"""Sparse matrices as SciPy, torch and users write them, and the way from there to a pattern."""

from __future__ import annotations

import operator
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from opdock import _native
from opdock._core import framework as _arrays
from opdock._core.framework import Array
from opdock._core.pattern import GivenOrder, Operand, Pattern
from opdock._errors import UNSUPPORTED, Error
from opdock._frameworks import cupy as _cupy

if TYPE_CHECKING:
    from opdock._native import Handle

# OpdockEntries.flags
_BORROW, _GRAPH = 1, 2


class Entries(NamedTuple):
    """Unchecked entries in any order. With `rows`, `indices` has the columns."""

    stype: str
    shape: Sequence[int]
    values: Array | None
    indices: Any
    indptr: Any = None
    rows: Any = None

    def to_operand(self, *, borrow: bool = False) -> Operand:
        """Sorted, with repeats summed. A borrowed pattern is good for one call.

        The values are the given array if the entries are in order, and otherwise a new one.
        """
        checked = self._checked()
        values = _arrays.as_array(self.values)
        # The host checks and sorts entries on the CPU, wherever they came from.
        device = _arrays.device_of(values)
        given = _arrays.wrap(_arrays.compact(_arrays.on_device(values, _arrays.CPU)))
        tensor = checked._build(given, _BORROW if borrow else 0)
        pattern = Pattern.of(tensor, checked if borrow else None).to(device)
        same_address = _native.describe(tensor)[5] == _native.describe(given)[5]
        if same_address and pattern.nnz == len(checked.indices):
            return Operand(pattern, values)
        pattern.given = GivenOrder(len(checked.indices), checked._replace(values=None)._slots)
        if _arrays.is_torch(values) and values.requires_grad:
            return Operand(pattern, pattern.in_storage_order(values))
        stored = _arrays.values_of(tensor, _arrays.is_torch(values))
        return Operand(pattern, _arrays.on_device(stored, device))

    def to_graph(self, *, borrow: bool = False) -> Pattern:
        """With repeats kept, and edges numbered in the order given."""
        if self.stype == "row_sparse":
            raise Error("a graph must be a matrix of single entries, not of whole rows")
        # Messages gather at destinations, so a list of edges is stored by columns.
        checked = self._replace(stype=self.stype if self.rows is None else "csc")._checked()
        tensor = checked._build(None, _GRAPH | (_BORROW if borrow else 0))
        return Pattern.of(tensor, checked if borrow else None).to(_arrays.device_of(self.indices))

    def _build(self, values: Handle | None, flags: int) -> Handle:
        shape = tuple(self.shape)
        return _native.sparse(
            self.stype, shape, self.indptr, self.rows, self.indices, values, flags
        )

    def _checked(self) -> Entries:
        """With index arrays that the host can safely read. It checks what is in them."""
        shape = _sizes(self.shape)
        if self.stype != "row_sparse" and len(shape) != 2:
            raise Error(f"a {self.stype} tensor has 2 dimensions, but the shape is {shape}")
        named = {"indices": self.indices, "indptr": self.indptr, "rows": self.rows}
        arrays = {name: index_array(name, ids) for name, ids in named.items() if ids is not None}
        if "indices" not in arrays or (self.stype != "row_sparse" and len(arrays) < 2):
            raise Error("expected an array of indices, but got None")
        dtype = np.int32 if all(ids.dtype == np.int32 for ids in arrays.values()) else np.int64
        # These are copies, since another thread could rewrite indices that have been validated.
        arrays = {name: ids.astype(dtype, order="C") for name, ids in arrays.items()}
        if "rows" in arrays and len(arrays["rows"]) != len(arrays["indices"]):
            raise Error(
                f"there are {len(arrays['rows'])} row or source ids, "
                f"but {len(arrays['indices'])} column or destination ids"
            )
        if "indptr" in arrays and len(arrays["indptr"]) != shape[self.stype == "csc"] + 1:
            raise Error(
                f"the indptr of a {shape[0]}x{shape[1]} {self.stype} matrix has "
                f"{shape[self.stype == 'csc'] + 1} items, but this one has {len(arrays['indptr'])}"
            )
        return Entries(self.stype, shape, self.values, **arrays)

    def _slots(self) -> NDArray[np.int64]:
        """Where in storage each entry lands."""
        if self.stype == "row_sparse":
            return np.unique(self.indices, return_inverse=True)[1]
        # As a graph, the host sorts the entries, keeps the repeats, and says where each came from.
        graph = Pattern.of(self._build(None, _GRAPH))
        indices, indptr = graph.indices(), graph.indptr()
        is_first = np.ones(graph.nnz + 1, bool)
        is_first[1:-1] = indices[1:] != indices[:-1]
        is_first[indptr] = True
        sources = graph.index_array("edge_ids")
        slots = np.empty(graph.nnz, np.int64)
        slots[slice(None) if sources is None else sources] = is_first[:-1].cumsum() - 1
        return slots


def _sizes(shape: Sequence[int]) -> tuple[int, ...]:
    try:
        sizes = tuple(operator.index(size) for size in shape)
    except TypeError:
        raise Error(f"a shape is a tuple of integers, not {shape!r}") from None
    if not all(0 <= size < 2**63 for size in sizes):
        raise Error(f"sizes must be from 0 to 2**63 - 1, but the shape is {sizes}")
    return sizes


def index_array(name: str, ids: Any) -> NDArray[Any]:
    array = _arrays.to_numpy(_arrays.as_array(ids))
    if array.ndim != 1 or (array.dtype.kind not in "iu" and array.size):
        raise Error(
            f"{name} must be a vector of integers, but has shape {array.shape} "
            f"and dtype {array.dtype}"
        )
    return array


def is_scipy(value: object) -> bool:
    return "scipy.sparse" in sys.modules and bool(sys.modules["scipy.sparse"].issparse(value))


def rearranges_in_place(value: object) -> bool:
    """Whether this is a matrix whose own methods move its values about, as SciPy's do."""
    return is_scipy(value) or _cupy.is_sparse(value)


def entries_of(value: Any, as_graph: bool = False) -> Entries | None:
    """The entries of a SciPy, CuPy or torch sparse matrix, or None for anything else."""
    if rearranges_in_place(value):
        return _scipy_entries(value)
    if _arrays.is_torch(value) and value.layout is not _arrays.torch_module().strided:
        return _torch_entries(value.detach() if as_graph else value)
    return None


def _scipy_entries(matrix: Any) -> Entries:
    if matrix.ndim != 2:
        raise Error(f"a sparse array must have 2 dimensions, but its shape is {matrix.shape}")
    if matrix.format not in ("csr", "csc"):
        try:
            listed = matrix.tocoo(copy=False)
        except ValueError as cause:
            raise Error(f"SciPy cannot list this {matrix.format} matrix: {cause}") from cause
        # The zeros that fill a block or a diagonal are the format's, and are no entries.
        real = listed.data != 0 if matrix.format in ("bsr", "dia") else slice(None)
        return Entries(
            "csr", listed.shape, listed.data[real], listed.col[real], rows=listed.row[real]
        )
    # SciPy allows spare room after the last entry.
    used = slice(int(matrix.indptr[-1]) if len(matrix.indptr) else 0)
    return Entries(
        matrix.format, matrix.shape, matrix.data[used], matrix.indices[used], matrix.indptr
    )


def _torch_entries(matrix: Any) -> Entries:
    torch = _arrays.torch_module()
    shape = tuple(matrix.shape)
    if matrix.layout is torch.sparse_coo and matrix.sparse_dim() in (1, 2):
        if matrix.requires_grad and torch.is_grad_enabled():
            matrix = matrix.coalesce()  # autograd reaches only the values of a coalesced tensor
        ids = matrix._indices()
        values = matrix.values() if matrix.is_coalesced() else matrix._values()
        if matrix.sparse_dim() == 1:
            return Entries("row_sparse", shape, values, ids[0])
        return Entries("csr", shape, values, ids[1], rows=ids[0])
    if matrix.layout is torch.sparse_csr:
        return Entries("csr", shape, matrix.values(), matrix.col_indices(), matrix.crow_indices())
    if matrix.layout is torch.sparse_csc:
        return Entries("csc", shape, matrix.values(), matrix.row_indices(), matrix.ccol_indices())
    raise Error(
        f"expected a strided, CSR or CSC tensor, or COO with 1 or 2 sparse dimensions, "
        f"but got {matrix.layout} of shape {shape}",
        UNSUPPORTED,
    )
