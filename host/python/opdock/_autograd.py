"""Calls on torch tensors: random keys, version counters and autograd."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from opdock import _arrays, _native
from opdock._arrays import Array
from opdock._call import Call
from opdock._descriptors import DIFFERENTIABLE
from opdock._errors import UNSUPPORTED, Error
from opdock._pattern import Operand
from opdock._tensor import Tensor


def draw_key() -> torch.Tensor:
    """From torch's generator, so that `manual_seed` applies and checkpointing replays it."""
    return torch.randint(2**63 - 1, (), device="cpu")


def _written(call: Call, inputs: Sequence[Operand | None], out: Sequence[Array]) -> list[Array]:
    """The tensors that the call writes into, which autograd must not be recording."""
    if not (out or call.binding.mutated):
        return []
    mutated = [each.values for i, each in enumerate(inputs) if each and i in call.binding.mutated]
    written: list[Array] = [array for array in [*mutated, *out] if _arrays.is_torch(array)]
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in written):
        raise Error(
            f"{call.binding.name}: would write into a tensor that requires grad; "
            "call it under torch.no_grad()"
        )
    return written


def forward(call: Call, inputs: Sequence[Operand | None], out: Sequence[Array]) -> list[Operand]:
    """A call that autograd does not record."""
    written = _written(call, inputs, out)
    if call.binding.random:
        call.key = int(draw_key())
    outputs = call.forward(inputs, out)
    for tensor in written:
        torch.autograd.graph.increment_version(tensor)
    return outputs


def forward_with_graph(
    call: Call, inputs: Sequence[Operand | None], out: Sequence[Array]
) -> list[Operand]:
    """A call of which some input requires grad."""
    tracked = [
        each.values
        if each and argument.flags & DIFFERENTIABLE and _arrays.is_torch(each.values)
        else None
        for each, argument in zip(inputs, call.binding.inputs, strict=False)
    ]
    if not any(tensor is not None and tensor.requires_grad for tensor in tracked):
        return forward(call, inputs, out)
    if any(array is not None for array in out):
        raise Error(f"{call.binding.name}: out= cannot be used when an input requires grad")
    _written(call, inputs, out)  # grad mode is off inside apply()
    values = Recorded.apply(call, inputs, *tracked)
    return [Operand(*pair) for pair in zip(call.patterns[len(inputs) :], values, strict=True)]


class Recorded(torch.autograd.Function):  # type: ignore[misc]
    """Autograd sees only dense values. The patterns stay in the Call."""

    @staticmethod
    def forward(ctx: Any, call: Call, inputs: Sequence[Operand | None], *tracked: Array) -> Any:
        outputs = forward(call, inputs, ())
        saved = call.remember(inputs, outputs)
        ctx.call = call
        ctx.arrays = [None if _arrays.is_torch(values) else values for values in saved]
        ctx.save_for_backward(*(values if _arrays.is_torch(values) else None for values in saved))
        ctx.set_materialize_grads(False)
        return tuple(output.values for output in outputs)

    @staticmethod
    def backward(ctx: Any, *output_grads: Array | None) -> Any:
        call, tensors = ctx.call, ctx.saved_tensors
        saved = [a if t is None else t for t, a in zip(tensors, ctx.arrays, strict=True)]

        def compute() -> Any:
            return backward(call, saved, output_grads, ctx.needs_input_grad[2:])

        if not torch.is_grad_enabled():
            return None, None, *compute()
        return None, None, *_Final.apply(call.binding.name, compute, *tensors, *output_grads)


def backward(
    call: Call,
    saved: Sequence[Array | None],
    output_grads: Sequence[Array | None],
    wanted: Sequence[bool],
) -> tuple[Array | None, ...]:
    """From the gradients of the outputs' values to those of the inputs' values."""
    operands = [
        None
        if grad is None or i >= call.binding.num_results
        else Operand(pattern, _arrays.as_array(grad.to_dense()))
        for i, (pattern, grad) in enumerate(
            zip(call.patterns[len(wanted) :], output_grads, strict=True)
        )
    ]
    return tuple(
        None
        if grad is None
        else Tensor(*Operand.of(grad, as_torch=True)).to_torch()
        if pattern is None and _native.describe(grad)[0] == "row_sparse"
        else _arrays.values_of(grad, as_torch=True)
        for pattern, grad in zip(
            call.patterns, call.backward(saved, operands, wanted), strict=False
        )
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
