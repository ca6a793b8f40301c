"""The values that a backward will read, kept safe from writes until it runs.

torch counts the writes to its tensors, but nothing counts those to a NumPy or CuPy array. So such
an array is copied. An embedding table is too large for that: only the rows that the call used are
copied, and backward raises if they have changed.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from opdock import _arrays
from opdock._arrays import Array
from opdock._call import Tape
from opdock._descriptors import ROW_SPARSE_GRAD
from opdock._errors import Error
from opdock._pattern import Pattern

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
        self._used_rows: dict[int, tuple[Array, Array]] = {}
        for i, array in enumerate(tape.binding.read_by_backward(values)):
            if array is None or is_watched(array):
                array = None
            elif (rows := _used_rows(tape, values, i)) is None:
                array = _arrays.copied(_arrays.detached(array))
            else:
                array = _arrays.detached(array)
                self._used_rows[i] = rows, array[rows]
            self._arrays.append(array)

    def read(self) -> list[Array | None]:
        for i, (rows, then) in self._used_rows.items():
            table: Array = self._arrays[i]
            now = table[rows]
            if not (now == then).all() and ((now != then) & ((now == now) | (then == then))).any():
                raise Error(
                    f"{self._binding.name}: {self._binding.inputs[i].name} was written to after "
                    "the call, and backward needs its old values; update it after backward"
                )
        return self._arrays


def _used_rows(tape: Tape, values: Sequence[Array | None], i: int) -> Array | None:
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
    rows = Pattern.of(gradient).indices().astype(np.int64)
    rows = _arrays.to_torch(rows) if _arrays.is_torch(table) else rows
    return _arrays.on_device(rows, _arrays.device_of(table))
