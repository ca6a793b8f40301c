"""One call of a binding, forward and then backward, on operands."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from opdock import _native
from opdock._core import framework as _arrays
from opdock._core.binding import Binding
from opdock._core.framework import Array
from opdock._core.pattern import Operand, Parts, joined, parts_of
from opdock._descriptors import Argument
from opdock._errors import Error, FallbackWarning, issue_warnings, within

if TYPE_CHECKING:
    from opdock._native import Handle, Request

# OpdockGradients.wanted
_NONE, _LIKE_INPUT, _ROW_SPARSE = range(3)


def forward(
    binding: Binding,
    inputs: Sequence[Operand | None],
    out: Sequence[Array | None],
    as_torch: bool,
    key: int | None = None,
) -> tuple[list[Operand], Tape]:
    """Gives every output, the saved ones included. Those in `out` are written in place."""
    targets = [*out, *[None] * (len(binding.outputs) - len(out))]
    parts = [*map(parts_of, inputs)]
    request = _request(binding, parts, [(None, array) for array in targets], key, as_torch)
    outputs, stand_ins, key = _native.forward(request)
    issue_warnings(FallbackWarning)
    operands = [
        Operand.of(output, as_torch) if array is None else Operand(None, array)
        for output, array in zip(outputs, targets, strict=True)
    ]
    return operands, Tape(binding, stand_ins, key, as_torch)


class Tape(NamedTuple):
    """All that backward needs of a forward, but the values that it reads.

    The caller keeps those, since torch wants to know of them: see `Binding.read_by_backward`.
    """

    binding: Binding
    stand_ins: tuple[Handle | None, ...]  # each input, then each output, without its values
    key: int | None
    as_torch: bool

    def backward(
        self, read: Sequence[Array | None], output_grads: Sequence[Parts], wanted: Sequence[bool]
    ) -> tuple[Handle | None, ...]:
        """Gives a gradient for each input that is wanted."""
        forms = [
            (_ROW_SPARSE if self.gives_rows(i) else _LIKE_INPUT) if want else _NONE
            for i, want in enumerate(wanted)
        ]
        return self._backward(read, output_grads, forms)

    def row_gradient(
        self, read: Sequence[Array | None], output_grads: Sequence[Parts], i: int
    ) -> Handle:
        """The row_sparse gradient of input i alone."""
        count = len(read) - len(self.binding.outputs)
        forms = [_ROW_SPARSE if k == i else _NONE for k in range(count)]
        gradient = self._backward(read, output_grads, forms)[i]
        assert gradient is not None
        return gradient

    def _backward(
        self, read: Sequence[Array | None], output_grads: Sequence[Parts], forms: Sequence[int]
    ) -> tuple[Handle | None, ...]:
        binding, count = self.binding, len(forms)
        parts = [*zip(self.stand_ins, read, strict=True)]
        request = _request(
            binding, parts[:count], parts[count:], self.key, self.as_torch, output_grads
        )
        grads = _handles(binding, binding.outputs, output_grads)
        return _native.backward(request, grads, bytes(forms))

    def gives_rows(self, i: int) -> bool:
        """Whether input i is dense and gets a row_sparse gradient."""
        return i in self.binding.sparse_grads and self.is_dense(i)

    def is_dense(self, i: int) -> bool:
        stand_in = self.stand_ins[i]
        return stand_in is not None and _native.describe(stand_in)[0] == "dense"


def _request(
    binding: Binding,
    inputs: Sequence[Parts],
    outputs: Sequence[Parts],
    key: int | None,
    as_torch: bool,
    grads: Sequence[Parts] = (),
) -> Request:
    given = _handles(binding, binding.inputs, inputs), _handles(binding, binding.outputs, outputs)
    arrays = [values for _, values in (*inputs, *outputs, *grads) if values is not None]
    try:
        stream = _arrays.current_stream(arrays)
    except Error as error:
        raise within(binding.name, error) from None
    return binding.handle, *given, binding.fallback, key, stream, as_torch


def _handles(
    binding: Binding, arguments: Iterable[Argument], parts: Iterable[Parts]
) -> tuple[Handle | None, ...]:
    handles = []
    for argument, (like, values) in zip(arguments, parts, strict=False):
        try:
            handles.append(like if values is None else joined(like, values))
        except Error as error:
            raise within(f"{binding.name}: {argument.name}", error) from None
    return tuple(handles)
