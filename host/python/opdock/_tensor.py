"""opdock.Tensor: a prepared sparse tensor."""

from __future__ import annotations

import functools
import math
import reprlib
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opdock import _native, _solvers
from opdock._algebra import Algebra, sparse_plugin
from opdock._core.constants import Constant, rebuild_constant  # noqa: F401 (for pickles)
from opdock._core.entries import entries_of, to_tensor
from opdock._core.framework import (
    Array,
    Entries,
    as_array,
    device_of,
    dtype_name,
    framework_named,
    framework_of,
    in_storage_order,
    is_traced,
    parse_device,
    parse_dtype,
    to_device,
    to_numpy,
)
from opdock._core.pattern import GivenOrder, Pattern, SharedValues
from opdock._errors import Error


def tensor(source: Any) -> Tensor:
    """Prepares a SciPy, CuPy, JAX or torch sparse matrix, or wraps a dense array.

    The indices are copied, sorted and validated once, and what kernels derive from them is kept.
    The values are copied too, so nothing that happens to the matrix later reaches the tensor, and
    it starts frozen. A Tensor is returned as it is.
    """
    if isinstance(source, Tensor):
        return source
    entries = entries_of(source)
    return _prepared(entries, source) if entries else Tensor(None, as_array(source))


def _prepared(entries: Entries, matrix: Any = None) -> Tensor:
    """Whatever the order of the entries, this follows a parameter and copies any other values."""
    pattern, values = to_tensor(entries)
    source = entries.values if matrix is None else matrix
    following: Tensor | None = framework_of(source).follow(source, pattern, entries.values)
    if following is not None:
        return following
    framework = framework_of(values)
    own = values if pattern.given else framework.copy(values)
    # Values that have a gradient are new in each step, and would never repay a layout of their own.
    return Tensor(pattern, own) if framework.is_tracked(own) else _frozen(pattern, own)


def _frozen(pattern: Pattern | None, values: Array) -> Tensor:
    """Takes values that nobody else has."""
    if pattern is None or is_traced() or framework_of(values).is_symbolic(values):
        return Tensor(pattern, values)
    return _sharing(pattern, Constant(values))


def _sharing(pattern: Pattern, constant: Constant) -> Tensor:
    made = Tensor(pattern, constant.values)
    made._constant = constant
    if made._shared:
        made._shared.constant = constant
    constant.announce(pattern)
    return made


class Holder(Algebra):
    """A framework's module that operators take in place of the Tensor or Graph that it gives."""

    __call__: Any


class Tensor(_native.Operand, Algebra):
    """An immutable pattern, and values that are a NumPy, CuPy or JAX array or a torch tensor.

    Make one with `opdock.tensor()` or a `from_` method. Those copy the values, except that a tensor
    made from a torch parameter follows its updates. Autograd reaches it through `values`.
    """

    __module__ = "opdock"
    __iter__ = None  # This keeps Python from iterating with __getitem__.
    _pattern: Pattern | None
    _shared: SharedValues | None = None
    _constant: Constant | None = None
    _solver_cast: Tensor | None = None

    def __init__(self, pattern: Pattern | None, values: Array) -> None:
        if not (pattern is None or isinstance(pattern, Pattern)):
            raise Error("make a Tensor with opdock.tensor() or a from_ method")
        self._pattern = pattern
        self._values = values
        if type(values) is np.ndarray and not is_traced() and values.flags.carray:
            self._shared = SharedValues(values)

    @property
    def _array(self) -> Array:
        """The values. A compiler gets a view of NumPy's, which it cannot always guard."""
        if not is_traced():
            if self._constant and framework_of(self._values).is_symbolic(self._values):
                self._thaw()  # A tracer is watching, and will keep them.
            return self._values
        return self._shared.arrays[0] if self._shared else self._writable

    @property
    def _writable(self) -> Array:
        """The values, for someone who may write to them or pass them on. This thaws the tensor."""
        return self._constant.arrays[0] if self._constant else self._values

    def _thaw(self) -> None:
        _ = self._writable

    # ---- From index arrays, in any order; repeats are summed -------------------------------------

    @classmethod
    def from_csr(cls, values: Array, indices: Array, indptr: Array, shape: Sequence[int]) -> Tensor:
        """Row i has the entries from indptr[i] up to indptr[i + 1], in the columns `indices`."""
        return _prepared(Entries("csr", shape, values, indices, indptr))

    @classmethod
    def from_csc(cls, values: Array, indices: Array, indptr: Array, shape: Sequence[int]) -> Tensor:
        """Column j has the entries from indptr[j] up to indptr[j + 1], in the rows `indices`."""
        return _prepared(Entries("csc", shape, values, indices, indptr))

    @classmethod
    def from_coo(cls, values: Array, rows: Array, columns: Array, shape: Sequence[int]) -> Tensor:
        """A csr matrix with values[k] at (rows[k], columns[k])."""
        return _prepared(Entries("csr", shape, values, columns, rows=rows))

    @classmethod
    def from_rows(cls, values: Array, rows: Array, shape: Sequence[int]) -> Tensor:
        """A row_sparse tensor whose row rows[k] is values[k]."""
        return _prepared(Entries("row_sparse", shape, values, rows))

    # ---- Parts -----------------------------------------------------------------------------------

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._array.shape) if self._pattern is None else self._pattern.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def stype(self) -> str:
        """One of "dense", "csr", "csc" and "row_sparse"."""
        return "dense" if self._pattern is None else self._pattern.stype

    @property
    def dtype(self) -> Any:
        """That of `values`."""
        return self._values.dtype

    @property
    def device(self) -> str:
        return device_of(self._values)

    @property
    def nnz(self) -> int:
        """The stored entries; for row_sparse, the stored rows."""
        return math.prod(self.shape) if self._pattern is None else self._pattern.count_entries()

    @property
    def values(self) -> Array:
        """The stored values in storage order. Writing to them changes the tensor.

        A frozen tensor therefore thaws when they are taken. `to_scipy()` gives a copy instead.
        """
        return self._writable

    @property
    def is_frozen(self) -> bool:
        """Whether nobody can write to the values, so that kernels may keep them in any layout."""
        return self._constant is not None and self._constant.is_intact

    @property
    def indices(self) -> Array | None:
        """A copy of the columns (csr), the rows (csc) or the stored rows (row_sparse)."""
        return self._pattern and self._like_values(self._pattern.index_array("indices"))

    @property
    def indptr(self) -> Array | None:
        """A copy of where each row (csr) or column (csc) starts."""
        if self._pattern is None or self.stype == "row_sparse":
            return None
        return self._like_values(self._pattern.index_array("indptr"))

    def _like_values(self, array: NDArray[Any]) -> Array:
        return framework_of(self._values).from_numpy(array, self.device)

    def _has_values(self, array: Array) -> bool:
        return array is self._values

    def _own_dtypes(self) -> AbstractContextManager[Any]:
        """Autocast leaves a selection alone, as it does torch's."""
        values = self._array
        return framework_of(values).own_dtypes(values)

    def _parts(self) -> tuple[Array, ...]:
        """The arrays that a tracer may have replaced."""
        return self._values, self._pattern and self._pattern.indices.symbolic_part

    # ---- Related tensors -------------------------------------------------------------------------

    def with_values(self, values: Array, *, order: str | None = None) -> Tensor:
        """The same pattern, and all that is cached on it, with other values.

        If the entries had to be sorted, `order` says how the values are listed: "storage", like
        `self.values`, or "given", like the entries from which the tensor was made.
        """
        check_order(order)
        pattern, array = self._pattern, _dense(values)
        shape = None if array is None else tuple(array.shape)
        expected = self.shape if pattern is None else pattern.values_shape()
        like = f"this {self.stype} tensor's `values`"
        if pattern is not None and pattern.given is not None and order != "storage":
            as_given = (pattern.given.count, *expected[1:])
            if order is None and shape == expected == as_given and not self._has_values(values):
                raise Error(
                    "with_values: the entries were not given in storage order; pass "
                    'order="given" for values that are listed as the entries were, or '
                    'order="storage" for values that are listed like `values`'
                )
            if shape == as_given and (order == "given" or shape != expected):
                following: Tensor | None = framework_of(array).follow(array, pattern, array)
                if following is not None:
                    return following
                return Tensor(pattern, in_storage_order(pattern, array))
            if order == "given":
                expected, like = as_given, "the entries that were given"
        if shape != expected:
            raise Error(
                f"with_values: expected a dense array of shape {expected}, like {like}, "
                f"but got {_described(values)}"
            )
        return Tensor(pattern, array)

    def astype(self, dtype: Any) -> Tensor:
        """With the values cast to a dtype, which may be NumPy's, torch's or a name."""
        values = self._array
        cast = framework_of(values).cast(values, parse_dtype(dtype))
        if is_traced() or not self.is_frozen:
            return Tensor(self._pattern, cast)
        return self if cast is values else _frozen(self._pattern, cast)

    def freeze(self) -> Tensor:
        """A frozen tensor with the same pattern and a copy of the values.

        Kernels may keep a frozen tensor's values in faster layouts, which repays repeated calls.
        A dense tensor, or one with JAX's values, has no such layouts and is only copied.
        """
        values = self._array
        return _frozen(self._pattern, framework_of(values).copy(values))

    def to(self, device: object) -> Tensor:
        """The tensor on "cpu", "cuda" or "cuda:N". On a GPU, its values are torch's or CuPy's."""
        if (name := parse_device(device)) == self.device:
            return self
        return Tensor(self._pattern and self._pattern.to(name), to_device(self._values, name))

    @property
    def T(self) -> Tensor:
        """The transpose. That of csr is csc and the reverse, sharing the pattern and the values."""
        if self._pattern is None:
            return Tensor(None, self._values.T)
        if self.stype == "row_sparse":
            room = framework_of(self._array).room_for(self._array, self.shape[-1])
            with self._own_dtypes():
                return tensor(sparse_plugin().transpose(self, **room))
        transposed = Tensor(self._pattern.transposed(), self._array)
        transposed._shared = self._shared
        if not is_traced():
            transposed._constant = self._constant
        return transposed

    def __bool__(self) -> bool:
        return bool(self._only_element("the truth value"))

    def __eq__(self, other: object) -> bool:
        if other is self or other is None or isinstance(other, str):
            return other is self
        theirs = other._only_element("==") if isinstance(other, Tensor) else other
        return bool(self._only_element("==") == theirs)

    __hash__ = object.__hash__

    def _only_element(self, what: str) -> Any:
        if any(size != 1 for size in self.shape):
            raise Error(
                f"{what} is ambiguous for a tensor of shape {self.shape}; "
                "use `is`, or its nnz, values, to_numpy() or to_scipy()"
            )
        values = self._values if hasattr(self._values, "item") else to_numpy(self._values)
        return values.item() if self.nnz else 0

    def select(self, dim: int, ids_or_slice: Any) -> Tensor:
        """Rows (dim 0) or columns (dim 1), by a slice, a mask, one id or a vector of ids.

        Ids may repeat and come in any order, and none may be negative. One id gives one row or
        column of a matrix.
        """
        if dim not in (0, 1) or dim >= self.ndim:
            raise Error(f"select: dim must be 0 or 1 and below the rank {self.ndim}, not {dim!r}")
        size = self.shape[dim]
        if not isinstance(ids_or_slice, slice):
            ids = _ids(ids_or_slice, size)
            ids = (
                self._like_values(ids) if type(ids) is np.ndarray and self.device != "cpu" else ids
            )
            with self._own_dtypes():
                result = sparse_plugin().index_select(self, ids, dim=dim)
        else:
            start, end, step = _bounds(ids_or_slice, size)
            if step != 1:
                return self.select(dim, self._like_values(np.arange(start, end, step)))
            with self._own_dtypes():
                result = sparse_plugin().range_select(
                    self, dim=dim, start=start, end=max(start, end)
                )
        return result if isinstance(result, Tensor) else Tensor(None, result)

    def __getitem__(self, key: Any) -> Tensor:
        """`A[rows]` or `A[rows, columns]`, each as in `select`. At most one may be a vector."""
        keys = key if isinstance(key, tuple) else (key,)
        if len(keys) > 2:
            raise Error(f"a Tensor takes one index or two, but got {len(keys)}")
        if sum(not isinstance(each, slice) and _is_vector(each) for each in keys) == 2:
            raise Error(
                "two vectors of ids are ambiguous: write A[rows][:, columns] for a submatrix, "
                "or call sparse.element for single entries"
            )
        result = self
        for dim, each in enumerate(keys):
            if not (isinstance(each, slice) and each == slice(None)):
                result = result.select(dim, each)
        return result

    # ---- Other libraries' forms ------------------------------------------------------------------

    def _without_padding(self) -> tuple[Pattern | None, Array]:
        """A result that was given a capacity has spare room after its entries."""
        pattern = self._pattern
        if pattern is None or pattern.nnz == pattern.handle.nnz:
            return pattern, self._values
        return Pattern.of(pattern.handle), self._values[: pattern.handle.nnz]

    def to_numpy(self) -> NDArray[Any]:
        """As a dense array."""
        pattern, stored = self._without_padding()
        values = to_numpy(stored)
        if pattern is None:
            return values
        outline = pattern.handle.to_device("cpu")
        return outline.with_values(_native.wrap(values)).to_dense().to_numpy()

    def __array__(self, dtype: object = None, copy: object = None) -> NDArray[Any]:
        if _solvers.is_scipys_operator(sys._getframe().f_back):
            return np.empty((), object)
        raise Error(
            "a Tensor is never made dense by accident; call its to_numpy() or to_scipy(), "
            "or pass it to an operator such as sparse.dot"
        )

    @property
    def matvec(self) -> Callable[[Any], NDArray[Any]]:
        """The function `A @ x` for SciPy's solvers, which look for it before anything else."""
        _solvers.check_matrix(self)
        return functools.partial(_solvers.product, self, transposed=False)

    def rmatvec(self, x: Any) -> NDArray[Any]:
        """`A.T @ x` for SciPy's solvers."""
        _solvers.check_matrix(self)
        return _solvers.product(self, x, transposed=True)

    rmatmat = rmatvec

    def to_scipy(self) -> Any:
        """A copy, as a csc_array for csc and otherwise as a csr_array."""
        return framework_named("scipy").export(*self._without_padding())

    def to_torch(self) -> Any:
        """A strided, CSR or CSC tensor; for row_sparse, COO with one sparse dimension."""
        pattern, values = self._without_padding()
        return framework_named("torch").export(
            pattern, self._writable if self._constant else values
        )

    def __reduce__(self) -> tuple[Any, ...]:
        pattern, values = self._without_padding()
        if pattern is None:
            return tensor, (values,)
        indptr = None if self.stype == "row_sparse" else pattern.index_array("indptr")
        stored = self._constant if self.is_frozen else values
        fields = self.stype, self.shape, stored, pattern.index_array("indices"), indptr
        return _rebuild, (*fields, pattern.given_slots())

    def __repr__(self) -> str:
        dtype, pattern = dtype_name(self._values), self._pattern
        try:
            shape = "x".join(map(str, self.shape)) or "scalar"
        except Error:  # Only a batch has no shape.
            return f"<a batch of opdock.Tensor {self.stype} {dtype}>"
        is_open = pattern and pattern.indices.real_nnz is None
        nnz = f"nnz<={pattern.nnz}" if pattern and is_open else f"nnz={self.nnz}"
        return f"<opdock.Tensor {self.stype} {shape} {dtype}, {nnz}>"


def check_order(order: object) -> None:
    if order not in (None, "given", "storage"):
        raise Error(f'order must be "given" or "storage", not {order!r}')


def _is_vector(key: Any) -> bool:
    return isinstance(key, (list, tuple, range)) or getattr(key, "ndim", 0) > 0


def _bounds(key: slice, size: int) -> tuple[int, int, int]:
    ends = key.start, key.stop
    if key.step is None and all(end is None or (type(end) is int and end >= 0) for end in ends):
        # slice.indices() would tie a compiled graph to the size.
        return min(key.start or 0, size), size if key.stop is None else min(key.stop, size), 1
    try:
        return key.indices(size)
    except (TypeError, ValueError) as cause:
        raise Error(f"select: {cause}") from None


def _ids(key: Any, size: int) -> Array:
    """The vector that index_select takes."""
    ids = _dense(key)
    dtype = "" if ids is None else dtype_name(ids)
    if dtype == "bool":
        if tuple(ids.shape) != (size,):
            raise Error(f"select: a mask must have shape {(size,)}, not {tuple(ids.shape)}")
        return framework_of(ids).nonzero(ids)
    if ids is None or len(ids.shape) > 1 or not ("int" in dtype or tuple(ids.shape) == (0,)):
        raise Error(
            "select: expected a slice, an integer, or a vector of integers or booleans, "
            f"but got {_described(key)}"
        )
    ids = ids if dtype in ("int32", "int64") else framework_of(ids).cast(ids, "int64")
    return ids if ids.shape else ids.reshape(1)


def _dense(value: Any) -> Array:
    """`value` as dense values, or None if it is no such thing."""
    try:
        return as_array(value)
    except Error:
        return None


def _described(value: Any) -> str:
    array = value if type(value) is np.ndarray else _dense(value)
    if array is not None and array.shape:
        return f"{dtype_name(array)} of shape {tuple(array.shape)}"
    if isinstance(value, Tensor) or entries_of(value):
        return f"a sparse {type(value).__name__}"
    return reprlib.repr(value) if getattr(value, "ndim", 0) == 0 else f"a {type(value).__name__}"


# Pickles name these two functions.


def _rebuild(
    stype: str, shape: Sequence[int], values: Array, indices: Array, indptr: Any, slots: Any = None
) -> Tensor:
    array = values.values if isinstance(values, Constant) else values
    pattern = to_tensor(Entries(stype, shape, array, indices, indptr))[0]
    pattern = pattern.reordered(GivenOrder.of(slots))
    return Tensor(pattern, array) if array is values else _sharing(pattern, values)


def _follow(like: Tensor, parameter: Array) -> Tensor:
    assert like._pattern is not None
    moved = Tensor(like._pattern.to(device_of(parameter)), like._values)
    return moved.with_values(parameter, order="given")
