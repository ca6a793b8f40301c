"""One call of a binding, forward and then backward, on operands."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from opdock import _arrays, _native
from opdock._arrays import Array
from opdock._binding import Binding
from opdock._descriptors import UNREAD, Argument
from opdock._errors import Error, FallbackWarning, issue_warnings
from opdock._pattern import Operand, Pattern

if TYPE_CHECKING:
    from opdock._native import Handle, Request

# OpdockGradients.wanted
_NONE, _LIKE_INPUT, _ROW_SPARSE = range(3)


class Call:
    """`forward`, then `remember`, then `backward` any number of times."""

    def __init__(self, binding: Binding, as_torch: bool, key: int | None = None) -> None:
        self.binding = binding
        self.as_torch = as_torch
        self.key = key
        self.patterns: list[Pattern | None] = []  # of the inputs, then of the outputs
        self._stand_ins: list[Handle | None] = []

    def forward(
        self, inputs: Sequence[Operand | None], out: Sequence[Array | None] = ()
    ) -> list[Operand]:
        """Gives every output, the saved ones included. Those in `out` are written in place."""
        binding = self.binding
        given = [*out, *[None] * (len(binding.outputs) - len(out))]
        targets = [None if array is None else Operand(None, array) for array in given]
        request = self._request(
            self._handles(inputs, binding.inputs),
            self._handles(targets, binding.outputs),
            [operand.values for operand in inputs if operand],
        )
        outputs, self.key = _native.forward(request)
        issue_warnings(FallbackWarning)
        return [
            target or Operand.of(output, self.as_torch)
            for target, output in zip(targets, outputs, strict=True)
        ]

    def remember(
        self, inputs: Sequence[Operand | None], outputs: Sequence[Operand]
    ) -> list[Array | None]:
        """Gives the values that backward reads, for the caller to keep, and keeps the rest."""
        saved = []
        arguments = self.binding.inputs[: len(inputs)] + self.binding.outputs
        for operand, argument in zip([*inputs, *outputs], arguments, strict=True):
            unread = operand and (argument.flags & UNREAD or operand.values is None)
            self.patterns.append(operand and operand.pattern)
            self._stand_ins.append(
                _native.with_values(operand.handle(), None) if operand and unread else None
            )
            saved.append(operand.values if operand and not unread else None)
        return saved

    def backward(
        self,
        saved: Sequence[Array | None],
        output_grads: Sequence[Operand | None],
        wanted: Sequence[bool],
    ) -> tuple[Handle | None, ...]:
        """Takes what `remember` gave, and gives a gradient for each input that is wanted."""
        binding, count = self.binding, len(wanted)
        read = [
            None if values is None else Operand(pattern, values)
            for pattern, values in zip(self.patterns, saved, strict=True)
        ]
        handles = tuple(
            handle or stand_in
            for handle, stand_in in zip(
                self._handles(read, binding.inputs[:count] + binding.outputs),
                self._stand_ins,
                strict=True,
            )
        )
        kinds = bytes(
            _NONE
            if not want
            else _ROW_SPARSE
            if i in binding.sparse_grads and self.patterns[i] is None
            else _LIKE_INPUT
            for i, want in enumerate(wanted)
        )
        values = [*saved, *(grad.values for grad in output_grads if grad)]
        request = self._request(handles[:count], handles[count:], values)
        return _native.backward(request, self._handles(output_grads, binding.outputs), kinds)

    def _handles(
        self, operands: Sequence[Operand | None], arguments: Sequence[Argument]
    ) -> tuple[Handle | None, ...]:
        handles = []
        for operand, argument in zip(operands, arguments, strict=False):
            try:
                handles.append(operand and operand.handle())
            except Error as error:
                raise error.within(f"{self.binding.name}: {argument.name}") from None
        return tuple(handles)

    def _request(
        self,
        inputs: tuple[Handle | None, ...],
        outputs: tuple[Handle | None, ...],
        values: Sequence[Array | None],
    ) -> Request:
        binding = self.binding
        try:
            stream = _arrays.current_stream(values)
        except Error as error:
            raise error.within(binding.name) from None
        return binding.handle, inputs, outputs, binding.fallback, self.key, stream, self.as_torch
