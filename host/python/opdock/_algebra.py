"""The arithmetic that a Tensor shares with the modules that hold one, as Python spells it."""

from __future__ import annotations

from typing import Any, TypeAlias

from opdock._core.framework import Array, knows_operand_order
from opdock._errors import Error

# These are torch's names for an operation. With "__r" before one, its operands come swapped.
_TORCH_NAMES = {"add": "+", "sub": "-", "mul": "*", "div": "/", "truediv": "/"}

Axis: TypeAlias = int | tuple[int, ...] | None


def _refuse_options(name: str, dtype: object, out: object) -> None:
    """`numpy.sum` and `numpy.mean` pass these to the method, even if they were not given."""
    if dtype is not None or out is not None:
        raise Error(f"{name} takes no dtype or out; write A.astype(dtype).{name}(axis)")


class Algebra:
    """Each method means what it does for SciPy's sparse arrays. `_arithmetic` does the work."""

    __array_ufunc__ = None  # This makes NumPy leave `x @ A` to __rmatmul__, and so on.

    def __matmul__(self, other: Any) -> Any:
        return sparse_plugin().dot(self, other)

    def __rmatmul__(self, other: Any) -> Any:
        return sparse_plugin().dot(other, self)

    def __add__(self, other: Any) -> Any:
        return _arithmetic().binary("+", self, other)

    def __radd__(self, other: Any) -> Any:
        return _arithmetic().binary("+", other, self)

    def __sub__(self, other: Any) -> Any:
        return _arithmetic().binary("-", self, other)

    def __rsub__(self, other: Any) -> Any:
        return _arithmetic().binary("-", other, self)

    def __mul__(self, other: Any) -> Any:
        return _arithmetic().binary("*", self, other)

    def __rmul__(self, other: Any) -> Any:
        return _arithmetic().binary("*", other, self)

    def __truediv__(self, other: Any) -> Any:
        return _arithmetic().binary("/", self, other)

    def __rtruediv__(self, other: Any) -> Any:
        return _arithmetic().binary("/", other, self)

    def __neg__(self) -> Any:
        return _arithmetic().negative(self)

    def sum(self, axis: Axis = None, dtype: None = None, out: None = None) -> Array:
        """The dense sums over an axis, or the sum of everything."""
        _refuse_options("sum", dtype, out)
        return _arithmetic().total(self, axis)

    def mean(self, axis: Axis = None, dtype: None = None, out: None = None) -> Array:
        """The dense means over an axis, or that of everything. Absent entries count as zeros."""
        _refuse_options("mean", dtype, out)
        return _arithmetic().mean(self, axis)

    def diagonal(self, k: int = 0) -> Array:
        """The elements (i, i + k) of a matrix, as a dense vector."""
        return _arithmetic().diagonal(self, k)

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        """torch.compile follows `@` and the like only on an object that has this method."""
        name = getattr(function, "__name__", "")
        if "matmul" in name and not knows_operand_order():  # This may start the tracing again.
            return NotImplemented
        if name.startswith("__r"):
            name, args = name[3:], args[::-1]
        name = name.strip("_") if name.endswith("__") else name
        if name == "matmul":
            return sparse_plugin().dot(*args, **(kwargs or {}))
        if name in _TORCH_NAMES and len(args) == 2 and not kwargs:
            return _arithmetic().binary(_TORCH_NAMES[name], *args)
        return NotImplemented


# Python names a method in the error for a wrong argument, and users do not know this class.
for _method in Algebra.sum, Algebra.mean, Algebra.diagonal:
    _method.__module__, _method.__qualname__ = "opdock", f"Tensor.{_method.__name__}"


# These two imports point upward.


def sparse_plugin() -> Any:
    from opdock._sparse import plugin

    return plugin


def _arithmetic() -> Any:
    import opdock._arithmetic

    return opdock._arithmetic
