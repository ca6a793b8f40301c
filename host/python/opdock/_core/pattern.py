"""Patterns, and operands: any tensor, as a pattern and its dense values."""

from __future__ import annotations

import functools
import os
import weakref
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from opdock import _native
from opdock._core import framework as _arrays
from opdock._core.framework import Array, Device
from opdock._errors import Error

if TYPE_CHECKING:
    from opdock._native import Handle

_OTHER_WAY = {"csr": "csc", "csc": "csr"}

# By the number in a token, for as long as that token lives: the handle, and what it borrows.
_handles: dict[int, tuple[Handle, object]] = {}


class GivenOrder:
    """The order in which a user gave entries that had to be sorted or summed."""

    def __init__(self, count: int, find_slots: Callable[[], NDArray[np.int64]]) -> None:
        self.count = count
        self._find_slots: Callable[[], NDArray[np.int64]] | None = find_slots
        self._slots = np.empty(0, np.int64)

    def slots(self) -> NDArray[np.int64]:
        """Where in storage each given entry landed. Finding out takes a second sort."""
        if find := self._find_slots:
            self._slots, self._find_slots = find(), None
        return self._slots

    @classmethod
    def of(cls, slots: NDArray[np.int64] | None) -> GivenOrder | None:
        return None if slots is None else cls(len(slots), lambda: slots)


class Pattern:
    """The index arrays of a sparse tensor or a graph, which the host holds.

    A compiled graph can carry only arrays and numbers. So a pattern is known by its `token`, an
    array of one number, and finds its handle from that when it is first needed.
    """

    def __init__(
        self,
        token: Array,
        stype: str,
        shape: tuple[int, ...],
        nnz: int,
        given: GivenOrder | None = None,
    ) -> None:
        self.token = token
        self.stype = stype
        self.shape = shape
        self.nnz = nnz
        self.given = given  # None if the entries came in storage order

    @classmethod
    def of(cls, tensor: Handle, borrowed: object = None) -> Pattern:
        stype, shape, _, nnz, _, _ = _native.describe(tensor)
        number = int.from_bytes(os.urandom(7), "little")  # no other process has this pattern's
        pattern = cls(np.array([number]), stype, shape, nnz)
        pattern.handle = _native.with_values(tensor, None)
        _handles[number] = pattern.handle, borrowed
        weakref.finalize(pattern.token, _handles.pop, number)
        return pattern

    @classmethod
    def find(cls, token: Array, stype: str) -> Pattern:
        """The pattern of a token, read as csr or csc whichever it was made as."""
        if (number := int(token[0])) not in _handles:
            raise Error("a compiled graph has outlived the pattern of a sparse tensor")
        handle = _handles[number][0]
        if _native.describe(handle)[0] != stype:
            handle = _native.transposed(handle)
        _, shape, _, nnz, _, _ = _native.describe(handle)
        pattern = cls(token, stype, shape, nnz)
        pattern.handle = handle
        return pattern

    @functools.cached_property
    def handle(self) -> Handle:
        """A tensor with this pattern and no values."""
        return self.find(self.token, self.stype).handle

    def to(self, device: Device) -> Pattern:
        if _arrays.device_of_handle(self.handle) == device:
            return self
        return Pattern.of(_native.to_device(self.handle, device)).reordered(self.given)

    def transposed(self) -> Pattern:
        return Pattern(self.token, _OTHER_WAY[self.stype], self.shape[::-1], self.nnz, self.given)

    def in_doubt(self) -> bool:
        """Whether an array with an item for each entry could be meant in either of two orders."""
        return self.given is not None and self.given.count == self.nnz

    def reordered(self, given: GivenOrder | None) -> Pattern:
        """The same pattern, as if its entries had been given in this order."""
        return Pattern(self.token, self.stype, self.shape, self.nnz, given)

    def given_slots(self) -> NDArray[np.int64] | None:
        return None if self.given is None else self.given.slots()

    def in_storage_order(self, values: Array) -> Array:
        """Values in the given order, sorted and summed as the entries were. Autograd follows."""
        assert self.given is not None
        return _arrays.summed_into(values, self.given.slots(), self.values_shape())

    def values_shape(self) -> tuple[int, ...]:
        return (self.nnz, *self.shape[1:]) if self.stype == "row_sparse" else (self.nnz,)

    def index_array(self, name: str) -> NDArray[Any] | None:
        """A copy of "indptr", "indices" or "edge_ids", if the pattern has that array."""
        return _native.copy_index_array(_native.to_device(self.handle, _arrays.CPU), name)

    def indices(self) -> NDArray[Any]:
        indices = self.index_array("indices")
        assert indices is not None
        return indices

    def indptr(self) -> NDArray[Any]:
        indptr = self.index_array("indptr")
        assert indptr is not None
        return indptr

    def coordinates(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The row and the column of each entry of a matrix, in storage order."""
        counts = np.diff(self.indptr())
        major = np.repeat(np.arange(len(counts), dtype=np.int64), counts)
        minor = self.indices().astype(np.int64)
        return (major, minor) if self.stype == "csr" else (minor, major)


class Operand(NamedTuple):
    """A dense tensor has no pattern, and a graph no values."""

    pattern: Pattern | None
    values: Array | None

    @classmethod
    def of(cls, tensor: Handle, as_torch: bool) -> Operand:
        """From a tensor that the host made."""
        dense = _native.describe(tensor)[0] == "dense"
        return cls(None if dense else Pattern.of(tensor), _arrays.values_of(tensor, as_torch))


# A tensor as the host takes it: one like it that has no values, unless it is dense; and its values.
Parts: TypeAlias = "tuple[Handle | None, Array | None]"


def parts_of(operand: Operand | None) -> Parts:
    """Keep the operand for as long as these are used, since its pattern may be borrowed."""
    if operand is None:
        return None, None
    pattern, values = operand
    return None if pattern is None else pattern.handle, values


def values_of(operands: Iterable[Operand | None]) -> list[Array | None]:
    return [None if each is None else each.values for each in operands]


def joined(like: Handle | None, values: Array) -> Handle:
    """For use in one call."""
    dense = _arrays.wrap(values)
    return dense if like is None else _native.with_values(like, dense)
