"""Eager calls on torch tensors: autocast, random keys, version counters and autograd."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.autograd import profiler

from opdock import _native
from opdock._core.binding import Binding
from opdock._core.constants import saved_constant
from opdock._core.framework import Array, Framework, Patterns, Values
from opdock._core.pattern import Pattern
from opdock._core.tape import SavedValues, Tape
from opdock._errors import Error, writes_into_tracked
from opdock._frameworks.torch import autocast, sparse, watchers
from opdock._native import Outcome


def draw_key() -> torch.Tensor:
    """Draws from torch's generator, so that `manual_seed` applies and checkpointing replays it."""
    return torch.randint(2**63 - 1, (), device="cpu")


def run(
    self: Framework, binding: Binding, patterns: Patterns, values: Values, out: Values
) -> Outcome:
    """Runs a call, of which autograd learns only what it writes into."""
    written: Sequence[Array] = ()
    if binding.mutated or out:
        targets = [*(values[i] for i in binding.mutated if i < len(values)), *out]
        written = [array for array in targets if isinstance(array, torch.Tensor)]
        if torch.is_grad_enabled() and torch._C._any_requires_grad(written):
            raise writes_into_tracked(binding.name)
    key = int(draw_key()) if binding.uses_key else None
    if profiler._is_profiler_enabled:
        arguments = self, binding, patterns, values, out, key
        outcome: Outcome = watchers.profiled(f"opdock::{binding.name}", _native.forward, *arguments)
    else:
        outcome = _native.forward(self, binding, patterns, values, out, key)
    if written:
        torch.autograd.graph.increment_version(written)
    return outcome


def call(
    self: Framework, binding: Binding, patterns: Patterns, values: Values, out: Values = ()
) -> Outcome:
    if torch._C._is_any_autocast_enabled() and not out:
        values = autocast.cast_values(self, binding, patterns, values)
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
        returned = Recorded.apply(tape, (*values, *outcome.values), *tracked)
        outcome.values[:] = returned[: len(binding.outputs)]
    return outcome


def _is_frozen(tape: Tape, i: int, array: Array) -> bool:
    return bool(_native.frozen and not tape.is_dense(i) and saved_constant(array))


class Recorded(torch.autograd.Function):  # type: ignore[misc]
    """Tells autograd of a call that has run. It sees only the dense values."""

    @staticmethod
    def forward(ctx: Any, tape: Tape, values: Values, *tracked: Array) -> Any:
        tensors = tape.binding.read_by_backward(values)
        ctx.tape, ctx.others = tape, None
        # Whoever reads autograd's saved tensors may write to them, so it gets no frozen values.
        others = [
            i
            for i, array in enumerate(tensors)
            if array is not None
            and (not isinstance(array, torch.Tensor) or _is_frozen(tape, i, array))
        ]
        if others:
            for i in others:
                tensors[i] = None
            ctx.others = SavedValues(tape, values, lambda x: any(x is each for each in tensors))
        # An anchor leads a second derivative to an input that is not kept. It has no memory.
        ctx.anchored = [
            i for i in tape.binding.anchored if i < len(tracked) and tracked[i] is not None
        ]
        returned = values[len(tracked) :]
        for i in ctx.anchored:
            tensors[i] = tracked[i].new_empty_strided(tracked[i].shape, [0] * tracked[i].dim())
            returned += (tensors[i],)
        ctx.save_for_backward(*tensors)
        ctx.set_materialize_grads(False)
        return returned

    @staticmethod
    def backward(ctx: Any, *output_grads: Array | None) -> Any:
        tape, tensors = ctx.tape, ctx.saved_tensors
        read = tensors
        if ctx.others:
            pairs = zip(tensors, ctx.others.read(to_keep=torch.is_grad_enabled()), strict=True)
            read = [array if tensor is None else tensor for tensor, array in pairs]

        count = len(tape.binding.outputs)
        grads = [*map(sparse.dense, output_grads[: tape.binding.num_results])]
        found = _input_grads(tape, read, grads, ctx.needs_input_grad[2:])
        for i, grad in zip(ctx.anchored, output_grads[count:], strict=True):
            if grad is not None:
                found[i] = grad if found[i] is None else found[i] + grad
        return None, None, *found


def _input_grads(
    tape: Tape, read: Sequence[Array | None], grads: list[Array | None], wanted: Sequence[bool]
) -> list[Array | None]:
    """Goes from the gradients of the results' values to those of the inputs' values."""
    binding, is_recorded = tape.binding, torch.is_grad_enabled()
    given = [grad for grad in grads if grad is not None]
    if not given:
        return [None] * len(wanted)
    if not binding.sparse_grads and (
        (is_recorded and binding.has_higher_derivatives()) or any(map(watchers.is_symbolic, given))
    ):
        from opdock._frameworks.torch import replay  # It loads the bridge.

        return replay.backward(tape, read, grads, wanted)

    def compute() -> list[Array | None]:
        arguments = read, tape.forms(wanted), grads, None
        if profiler._is_profiler_enabled:
            handles = watchers.profiled(
                f"opdock::{binding.name}.backward", tape.backward, *arguments
            )
        else:
            handles = tape.backward(*arguments)
        found = [handle and tape.framework.from_handle(handle) for handle in handles]
        for i in binding.sparse_grads:
            if i < len(handles) and handles[i] and tape.gives_rows(i):
                found[i] = sparse.export(Pattern.of(handles[i]), found[i])
        return found

    if not is_recorded:
        return compute()
    return [*_Final.apply(binding.name, compute, *filter(torch.is_tensor, read), *given)]


class _Final(torch.autograd.Function):  # type: ignore[misc]
    """Ties gradients to all that they depend on, so that differentiating them raises.

    torch's once_differentiable ties them to the output gradients alone. Under a gradient penalty
    those are constants, and the second derivative would silently be zero.
    """

    @staticmethod
    def forward(ctx: Any, name: str, compute: Callable[[], Any], *sources: Array | None) -> Any:
        ctx.operator_name = name
        return (*compute(),)

    @staticmethod
    def backward(ctx: Any, *grads: Array | None) -> Any:
        raise Error(f"{ctx.operator_name}: has no second derivative", _native.UNSUPPORTED)
