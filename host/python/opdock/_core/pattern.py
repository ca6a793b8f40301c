"""The index arrays of a sparse tensor or a graph."""

from __future__ import annotations

import functools
import itertools
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opdock._errors import Error
from opdock._native import Handle

_TRANSPOSED = {"csr": "csc", "csc": "csr"}

# For as long as a token lives, its number maps to the outline and to the arrays that this borrows.
_outlines: dict[int, tuple[Handle, object]] = {}
_numbers = itertools.count()


class GivenOrder:
    """The order in which a user gave entries that had to be sorted or summed."""

    def __init__(self, count: int, find_slots: Callable[[], NDArray[np.int64]]) -> None:
        self.count = count
        self._find_slots: Callable[[], NDArray[np.int64]] | None = find_slots
        self._slots = np.empty(0, np.int64)

    @classmethod
    def of(cls, slots: NDArray[np.int64] | None) -> GivenOrder | None:
        return None if slots is None else cls(len(slots), lambda: slots)

    def slots(self) -> NDArray[np.int64]:
        """Where in storage each given entry landed. Finding out takes a second sort."""
        if find := self._find_slots:
            self._slots, self._find_slots = find(), None
        return self._slots


class Pattern:
    """The host holds the arrays.

    A compiled graph can carry only arrays and numbers. So a pattern is known by its `token`, an
    array of one number, and finds its handle from that when it is first needed.
    """

    def __init__(
        self,
        token: Any,
        stype: str,
        shape: tuple[int, ...],
        nnz: int,
        given: GivenOrder | None = None,
    ) -> None:
        self.token = token
        self.stype = stype
        self.shape = shape
        self.nnz = nnz
        self.given = given  # This is None if the entries came in storage order.

    @classmethod
    def of(cls, tensor: Handle, borrowed: object = None) -> Pattern:
        number = next(_numbers)
        pattern = cls(np.array([number]), tensor.stype, tensor.shape, tensor.nnz)
        pattern.handle = tensor.with_values(None)
        _outlines[number] = pattern.handle, borrowed
        weakref.finalize(pattern.token, _outlines.pop, number)
        return pattern

    @classmethod
    def of_result(cls, tensor: Handle, inputs: Iterable[Pattern | None]) -> Pattern | None:
        """None if the tensor is dense. An input's pattern stays that object, with its order."""
        if tensor.stype == "dense":
            return None
        for pattern in inputs:
            if pattern and tensor.shares_pattern(pattern.handle) and tensor.shape == pattern.shape:
                return pattern
        return cls.of(tensor)

    @functools.cached_property
    def handle(self) -> Handle:
        """An outline with this pattern."""
        return find_outline(self.token, self.stype)

    def to(self, device: str) -> Pattern:
        if self.handle.device == device:
            return self
        return Pattern.of(self.handle.to_device(device)).reordered(self.given)

    def transposed(self) -> Pattern:
        return Pattern(self.token, _TRANSPOSED[self.stype], self.shape[::-1], self.nnz, self.given)

    def reordered(self, given: GivenOrder | None) -> Pattern:
        """The same pattern, as if its entries had been given in this order."""
        return Pattern(self.token, self.stype, self.shape, self.nnz, given)

    def in_doubt(self) -> bool:
        """Whether an array with an item for each entry could be meant in either of two orders."""
        return self.given is not None and self.given.count == self.nnz

    def given_slots(self) -> NDArray[np.int64] | None:
        return None if self.given is None else self.given.slots()

    def values_shape(self) -> tuple[int, ...]:
        return (self.nnz, *self.shape[1:]) if self.stype == "row_sparse" else (self.nnz,)

    def index_array(self, name: str) -> Any:
        """A copy of "indptr", "indices" or "edge_ids", or None if the pattern has no such array."""
        return self.handle.to_device("cpu").index_array(name)

    def coordinates(self) -> NDArray[np.int64]:
        """The rows and the columns of a matrix's entries, in storage order."""
        counts = np.diff(self.index_array("indptr"))
        major = np.repeat(np.arange(len(counts), dtype=np.int64), counts)
        minor = self.index_array("indices").astype(np.int64)
        return np.stack((major, minor) if self.stype == "csr" else (minor, major))


def find_outline(token: Any, stype: str) -> Handle:
    """The outline that a token stands for, read as csr or csc whichever it was made as."""
    if (number := int(token[0])) not in _outlines:
        raise Error("a compiled graph has outlived the pattern of a sparse tensor")
    outline, _ = _outlines[number]
    return outline if outline.stype == stype else outline.transposed()
