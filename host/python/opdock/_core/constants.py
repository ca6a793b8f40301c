"""The values of frozen tensors. Only this package has seen their memory, so they cannot change.

Kernels keep such values in layouts of their own. So whatever hands that memory to a user, or
writes to it, must take it from `Constant.arrays`, which ends the constancy for good.
"""

from __future__ import annotations

import weakref
from typing import Any

from opdock import _native
from opdock._core.framework import Array, framework_of
from opdock._core.pattern import Lender, Pattern


class Saved:
    """Values that backward will read. They are a copy once the tensor's own may be written."""

    def __init__(self, values: Array) -> None:
        self.values = values


class Constant(Lender):
    """It belongs to the tensors that share these values, such as a matrix and its transpose."""

    _frozen = _native.frozen  # The module's names may go before the last instance does.
    _address: int | None = None  # This is its key there, while it has one.
    _saved: weakref.ref[Saved] | None = None

    def __init__(self, values: Array) -> None:
        self.values = values
        self.is_intact = True

    def announce(self, pattern: Pattern) -> None:
        """Makes every call that gets these values on this pattern take them as constant."""
        framework = framework_of(self.values)
        if not self.is_intact or self._address or framework.device(self.values) != "cpu":
            return
        handle = framework.to_handle(self.values)
        tensor = pattern.handle.with_values(_native.as_constant(handle))
        if tensor.address == handle.address and 0 not in handle.shape:
            views = [] if pattern.stype == "row_sparse" else [tensor.transposed()]
            saved = Saved(self.values)
            self._saved, self._address = weakref.ref(saved), handle.address
            self._frozen[handle.address] = saved, tensor, *views

    def _make_arrays(self) -> tuple[Array]:
        self.is_intact = False
        self._withdraw()
        saved = self._saved and self._saved()
        if saved and saved.values is self.values:
            copy = framework_of(self.values).copy(self.values)
            if saved.values is self.values:  # Otherwise a quicker thread may be writing by now.
                saved.values = copy
        return (self.values,)

    def _withdraw(self) -> None:
        self._frozen.pop(self._address, None)
        self._address = None

    __del__ = _withdraw

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickler may lend out the memory that it is given."""
        return rebuild_constant, (framework_of(self.values).copy(self.values),)


def saved_constant(array: Array) -> Saved | None:
    """Keeps a frozen tensor's values for backward, without a copy. Other arrays give None."""
    entry = _native.frozen.get(framework_of(array).to_handle(array).address)
    return entry[0] if entry and entry[0].values is array else None


def rebuild_constant(values: Array) -> Constant:
    """An unpickler may have been lent the memory that it gives."""
    return Constant(framework_of(values).copy(values))


# Pickles find it in a module that must stay anyway, which leaves this one free to move.
rebuild_constant.__module__ = "opdock._tensor"
