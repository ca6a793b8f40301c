"""Calls on torch tensors: random keys, version counters and autograd."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch

from opdock import _native
from opdock._core import call as _call
from opdock._core import framework as _arrays
from opdock._core.binding import Binding
from opdock._core.call import Tape
from opdock._core.framework import Array
from opdock._core.pattern import Operand, values_of
from opdock._core.saved import Saved
from opdock._descriptors import DIFFERENTIABLE
from opdock._errors import UNSUPPORTED, Error
from opdock._tensor import Tensor

if TYPE_CHECKING:
    from opdock._native import Handle


def draw_key() -> torch.Tensor:
    """From torch's generator, so that `manual_seed` applies and checkpointing replays it."""
    return torch.randint(2**63 - 1, (), device="cpu")


def forward(
    binding: Binding, inputs: Sequence[Operand | None], out: Sequence[Array | None]
) -> tuple[list[Operand], Tape]:
    """Runs a call, of which autograd learns only what it writes into."""
    written = [each.values for i, each in enumerate(inputs) if each and i in binding.mutated]
    written = [array for array in [*written, *out] if isinstance(array, torch.Tensor)]
    if _any_requires_grad(written) and torch.is_grad_enabled():
        raise Error(
            f"{binding.name}: would write into a tensor that requires grad; "
            "call it under torch.no_grad()"
        )
    done = _call.forward(binding, inputs, out, True, int(draw_key()) if binding.random else None)
    for tensor in written:
        torch.autograd.graph.increment_version(tensor)
    return done


def forward_and_record(
    binding: Binding, inputs: Sequence[Operand | None], out: Sequence[Array | None]
) -> list[Operand]:
    """Runs a call of which some input requires grad."""
    if not _any_requires_grad(_tracked(binding, values_of(inputs))):
        return forward(binding, inputs, out)[0]
    if any(array is not None for array in out):
        raise Error(f"{binding.name}: out= cannot be used when an input requires grad")
    outputs, tape = forward(binding, inputs, out)
    values = record(binding, tape.stand_ins, values_of([*inputs, *outputs]), tape.key)
    return [Operand(each.pattern, array) for each, array in zip(outputs, values, strict=True)]


def record(
    binding: Binding,
    stand_ins: tuple[Handle | None, ...],
    values: Sequence[Array | None],
    key: int | None = None,
) -> Any:
    """Tells autograd of a call that has run, from the values of its inputs and then its outputs.

    Gives the outputs' values, which now have a `grad_fn`. The shortcut calls this too.
    """
    tracked = _tracked(binding, values[: len(values) - len(binding.outputs)])
    return Recorded.apply(Tape(binding, stand_ins, key, True), values, *tracked)


_native.use_recorder(record)


def _tracked(binding: Binding, inputs: Sequence[Array | None]) -> list[Array | None]:
    return [
        values if argument.flags & DIFFERENTIABLE and isinstance(values, torch.Tensor) else None
        for argument, values in zip(binding.inputs, inputs, strict=False)
    ]


def _any_requires_grad(tensors: Sequence[Array | None]) -> bool:
    return any(tensor is not None and tensor.requires_grad for tensor in tensors)


class Recorded(torch.autograd.Function):  # type: ignore[misc]
    """Autograd sees only dense values. The patterns stay on the tape."""

    @staticmethod
    def forward(ctx: Any, tape: Tape, values: Sequence[Array | None], *tracked: Array) -> Any:
        read = tape.binding.read_by_backward(values)
        tensors = [array if isinstance(array, torch.Tensor) else None for array in read]
        only_tensors = all(map(operator.is_, read, tensors))
        ctx.tape, ctx.others = tape, None if only_tensors else Saved(tape, values, torch.is_tensor)
        ctx.save_for_backward(*tensors)
        ctx.set_materialize_grads(False)
        return tuple(values[len(tracked) :])

    @staticmethod
    def backward(ctx: Any, *output_grads: Array | None) -> Any:
        tape, tensors = ctx.tape, ctx.saved_tensors
        read = tensors
        if ctx.others:
            pairs = zip(tensors, ctx.others.read(), strict=True)
            read = [array if tensor is None else tensor for tensor, array in pairs]

        def compute() -> Any:
            return backward(tape, read, output_grads, ctx.needs_input_grad[2:])

        if not torch.is_grad_enabled():
            return None, None, *compute()
        return None, None, *_Final.apply(tape.binding.name, compute, *tensors, *output_grads)


def backward(
    tape: Tape,
    read: Sequence[Array | None],
    output_grads: Sequence[Array | None],
    wanted: Sequence[bool],
) -> tuple[Array | None, ...]:
    """From the gradients of the outputs' values to those of the inputs' values."""
    outputs = tape.stand_ins[len(wanted) :]
    parts = [
        (None, None) if grad is None else (output, _arrays.as_array(grad.to_dense()))
        for output, grad in zip(outputs, output_grads[: tape.binding.num_results], strict=False)
    ]
    return tuple(
        None
        if grad is None
        else Tensor(*Operand.of(grad, as_torch=True)).to_torch()
        if tape.gives_rows(i)
        else _arrays.values_of(grad, as_torch=True)
        for i, grad in enumerate(tape.backward(read, parts, wanted))
    )


class _Final(torch.autograd.Function):  # type: ignore[misc]
    """Ties gradients to all that they depend on, so that differentiating them raises.

    torch's once_differentiable ties them to the output gradients alone. Under a gradient penalty
    those are constants, and the second derivative would silently be zero.
    """

    @staticmethod
    def forward(ctx: Any, name: str, compute: Callable[[], Any], *sources: Array | None) -> Any:
        ctx.operator_name = name
        return compute()

    @staticmethod
    def backward(ctx: Any, *grads: Array | None) -> Any:
        raise Error(f"{ctx.operator_name}: has no second derivative", UNSUPPORTED)
