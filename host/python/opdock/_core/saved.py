"""The values that a backward will read, kept safe from writes until it runs.

torch counts the writes to its tensors, but nothing counts those to a NumPy or CuPy array. So such
an array is copied. An embedding table is too large for that: the rows that the call used are
hashed, and backward raises if they have changed.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from opdock import _native
from opdock._core import framework as _arrays
from opdock._core.call import Tape
from opdock._core.framework import Array
from opdock._core.pattern import Pattern
from opdock._descriptors import ROW_SPARSE_GRAD
from opdock._errors import Error

# A table is one with this many rows for each value in the call's other inputs.
_ROWS_PER_VALUE = 4


class Saved:
    """`values` are those of the inputs and then the outputs. `is_watched` ones are not copied."""

    def __init__(
        self,
        tape: Tape,
        values: Sequence[Array | None],
        is_watched: Callable[[Array], bool] = lambda array: False,
    ) -> None:
        self._binding = tape.binding
        self._arrays: list[Array | None] = []
        self._used_rows: dict[int, tuple[NDArray[np.int64], int]] = {}
        for i, array in enumerate(tape.binding.read_by_backward(values)):
            if array is None or is_watched(array):
                array = None
            elif (rows := _used_rows(tape, values, i)) is None:
                array = _arrays.copied(_arrays.detached(array))
            else:
                array = _arrays.detached(array)
                self._used_rows[i] = rows, _hash(array, rows)
            self._arrays.append(array)

    def read(self) -> list[Array | None]:
        for i, (rows, then) in self._used_rows.items():
            if _hash(self._arrays[i], rows) != then:
                raise Error(
                    f"{self._binding.name}: {self._binding.inputs[i].name} was written to after "
                    "the call, and backward needs its old values; update it after backward"
                )
        return self._arrays


def _used_rows(tape: Tape, values: Sequence[Array | None], i: int) -> NDArray[np.int64] | None:
    """The rows of input i that its gradient has, if it is a table and they can be found."""
    binding, count = tape.binding, len(values) - len(tape.binding.outputs)
    if i >= count or binding.stateful or not binding.inputs[i].flags & ROW_SPARSE_GRAD:
        return None
    table: Array = values[i]
    others = [each for k, each in enumerate(values[:count]) if k != i and each is not None]
    limit = _ROWS_PER_VALUE * sum(math.prod(each.shape) for each in others)
    if not tape.is_dense(i) or not table.ndim or len(table) <= limit:
        return None
    # Which rows a gradient has does not depend on the values, so the results can stand for theirs.
    grads = [*zip(tape.stand_ins[count:], values[count:], strict=True)][: binding.num_results]
    try:
        gradient = tape.row_gradient(binding.read_by_backward(values), grads, i)
    except Error:
        return None
    return Pattern.of(gradient).indices().astype(np.int64)


def _hash(table: Array, rows: NDArray[np.int64]) -> int:
    if (device := _arrays.device_of(table)) != _arrays.CPU:
        ids = _arrays.on_device(_arrays.to_torch(rows) if _arrays.is_torch(table) else rows, device)
        table, rows = _arrays.on_device(table[ids], _arrays.CPU), np.arange(len(rows))
    return _native.hash_rows(_arrays.wrap(_arrays.compact(table)), rows)
