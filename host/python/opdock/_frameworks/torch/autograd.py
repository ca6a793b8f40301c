"""Eager calls on torch tensors: random keys, version counters and autograd."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from opdock import _native
from opdock._core.binding import Binding
from opdock._core.framework import Array, Framework, Patterns, Values
from opdock._core.pattern import Pattern
from opdock._core.tape import SavedValues, Tape
from opdock._errors import Error
from opdock._frameworks.torch import sparse
from opdock._native import Outcome

NO_EXPORT = (
    "cannot be exported, since its plugin and its patterns belong to this process; "
    "use torch.compile, or save the module with torch.save"
)


def draw_key() -> torch.Tensor:
    """Draws from torch's generator, so that `manual_seed` applies and checkpointing replays it."""
    return torch.randint(2**63 - 1, (), device="cpu")


def run(
    self: Framework, binding: Binding, patterns: Patterns, values: Values, out: Values
) -> Outcome:
    """Runs a call, of which autograd learns only what it writes into."""
    written = []
    if binding.mutated or out:
        mutated = [array for i, array in enumerate(values) if i in binding.mutated]
        written = [array for array in [*mutated, *out] if isinstance(array, torch.Tensor)]
        if any(map(self.is_tracked, written)):
            raise Error(
                f"{binding.name}: would write into a tensor that requires grad; "
                "call it under torch.no_grad()"
            )
    key = int(draw_key()) if binding.descriptor.flags & _native.OP_RANDOM else None
    outcome = _native.forward(self, binding, patterns, values, out, key)
    for tensor in written:
        torch.autograd.graph.increment_version(tensor)
    return outcome


def call(
    self: Framework, binding: Binding, patterns: Patterns, values: Values, out: Values = ()
) -> Outcome:
    tracked: list[Array | None] = [None] * len(values)
    is_recorded = False
    if torch.is_grad_enabled():
        for i, array in enumerate(values):
            if (
                isinstance(array, torch.Tensor)
                and array.requires_grad
                and i in binding.differentiable
            ):
                tracked[i], is_recorded = array, True
    if is_recorded and out and any(array is not None for array in out):
        raise Error(f"{binding.name}: out= cannot be used when an input requires grad")
    outcome = run(self, binding, patterns, values, out)
    if is_recorded:
        tape = Tape(self, binding, outcome.outlines, outcome.key)
        outcome.values[:] = Recorded.apply(tape, (*values, *outcome.values), *tracked)
    return outcome


class Recorded(torch.autograd.Function):  # type: ignore[misc]
    """Tells autograd of a call that has run. It sees only the dense values."""

    @staticmethod
    def forward(ctx: Any, tape: Tape, values: Values, *tracked: Array) -> Any:
        tensors = tape.binding.read_by_backward(values)
        ctx.tape, ctx.others = tape, None
        for i, array in enumerate(tensors):
            if array is not None and not isinstance(array, torch.Tensor):
                tensors[i] = None
                ctx.others = ctx.others or SavedValues(tape, values, torch.is_tensor)
        ctx.save_for_backward(*tensors)
        ctx.set_materialize_grads(False)
        return values[len(tracked) :]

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
    """Goes from the gradients of the outputs' values to those of the inputs' values."""
    results = output_grads[: tape.binding.num_results]
    grads = [None if grad is None else grad.to_dense() for grad in results]
    found = []
    for i, handle in enumerate(tape.backward(read, tape.forms(wanted), grads)):
        values = handle and tape.framework.from_handle(handle)
        found.append(
            sparse.export(Pattern.of(handle), values) if handle and tape.gives_rows(i) else values
        )
    return tuple(found)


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
        raise Error(f"{ctx.operator_name}: has no second derivative", _native.UNSUPPORTED)
