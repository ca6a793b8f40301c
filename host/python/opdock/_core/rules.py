"""What a compiler learns from an operator's shape rule: the sizes of results, and the batch."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from opdock import _native
from opdock._core.binding import Binding
from opdock._core.derivatives import Point
from opdock._core.flat import FlatCall
from opdock._core.framework import Array
from opdock._core.naming import Outline, Step, as_declared, handles_of, outlines_of, with_sizes
from opdock._errors import Error

Axes: TypeAlias = Sequence[int | None]

NNZ = -1

_REQUIREMENTS = {_native.STEP_EQUAL: operator.eq, _native.STEP_AT_MOST: operator.le}


class Algebra(NamedTuple):
    """What a compiler does with its symbolic sizes, besides Python's operators."""

    minimum: Callable[[Any, Any], Any]
    maximum: Callable[[Any, Any], Any]
    broadcast: Callable[[Any, Any], Any]
    require: Callable[[Any], Any] | None  # It is told each condition that a valid call meets.
    unknown: type  # An instance is a size that only the kernel knows. It takes a bound, or None.


def follow_rule(
    steps: Sequence[Step], inputs: Sequence[Outline], attributes: dict[int, Any], algebra: Algebra
) -> dict[tuple[int, int], Any]:
    """Maps an output and one of its dimensions, or NNZ, to the size."""
    arithmetic: dict[int, Callable[[Any, Any], Any]] = {
        _native.STEP_ADD: operator.add,
        _native.STEP_SUB: operator.sub,
        _native.STEP_MUL: operator.mul,
        _native.STEP_DIV: operator.floordiv,
        _native.STEP_MOD: operator.mod,
        _native.STEP_MIN: algebra.minimum,
        _native.STEP_MAX: algebra.maximum,
        _native.STEP_BROADCAST: algebra.broadcast,
    }
    values: list[Any] = []
    sizes = {}
    for step, a, b, c in steps:
        value: Any = None
        if step == _native.STEP_NUMBER:
            value = a
        elif step in (_native.STEP_INPUT, _native.STEP_INPUT_NNZ):
            value = inputs[a].shape[b] if step == _native.STEP_INPUT else inputs[a].nnz
        elif step == _native.STEP_ATTR:
            value = attributes.get(a, b)
        elif step == _native.STEP_UNKNOWN:
            value = algebra.unknown(values[a] if b else None)
        elif step in (_native.STEP_OUTPUT, _native.STEP_OUTPUT_NNZ):
            sizes[a, b if step == _native.STEP_OUTPUT else NNZ] = values[c]
        elif step in arithmetic or step in _REQUIREMENTS:
            if isinstance(values[a], algebra.unknown) or isinstance(values[b], algebra.unknown):
                value = algebra.unknown(None)
            elif step in arithmetic:
                value = arithmetic[step](values[a], values[b])
            elif algebra.require:
                algebra.require(_REQUIREMENTS[step](values[a], values[b]))
        values.append(value)
    return sizes


def ignores_nnz(binding: Binding, inputs: Sequence[Outline], place: int) -> bool:
    """Whether the rule shows that no size of this call follows from the nnz of one input."""
    try:
        steps = _native.size_steps(binding, handles_of(as_declared(binding, inputs), "cpu"))
    except Error:
        return False
    used = set()
    for step, a, b, c in steps or ():
        if step in _REQUIREMENTS or _native.STEP_ADD <= step <= _native.STEP_BROADCAST:
            used |= {a, b}
        elif step in (_native.STEP_OUTPUT, _native.STEP_OUTPUT_NNZ):
            used.add(c)
    return steps is not None and all(steps[k][:2] != (_native.STEP_INPUT_NNZ, place) for k in used)


def folding(
    call: FlatCall,
    arrays: list[Array],
    are_batched: Sequence[bool],
    hint: Callable[[Any], int],
    device: str,
) -> tuple[Axes, Axes, Any] | None:
    """How one call can serve a whole vmap, whose items are like `arrays`, or None if none can.

    It gives the axis that takes the items in each argument and each result, and that axis's size.
    """
    binding = call.binding
    is_pure = not (call.uses_key or binding.descriptor.stateful or binding.mutated)
    if not (binding.shapes and is_pure) or any(each.shape is not None for each in call.outputs):
        return None
    inputs = handles_of(with_sizes(outlines_of(call, arrays), hint), device)
    axes, result_axes = _batch_axes(call, arrays, _native.size_steps(binding, inputs) or ())
    if None in result_axes or any(b and d is None for b, d in zip(are_batched, axes, strict=True)):
        return None
    sizes = [x.shape[d] for x, d in zip(arrays, axes, strict=True) if d is not None]
    if any(size != sizes[0] for size in sizes):  # One of them is broadcast.
        return None
    return axes, result_axes, sizes[0]


def _batch_axes(call: FlatCall, arrays: list[Array], steps: Sequence[Step]) -> tuple[Axes, Axes]:
    """The axis that is the rule's batch in each argument and each result, or None."""
    axis = {(side, i): d for step, side, i, d in steps if step == _native.STEP_BATCH}
    of_inputs = [axis.get((0, i)) for i in range(len(call.inputs))]
    of_outputs = [axis.get((1, i)) for i in range(len(call.outputs))]
    axes = [of_inputs[i] for i, span in enumerate(call.input_spans) for _ in span]
    axes += [None] * (call.num_arguments - len(axes))
    of_results = [of_outputs[i] for i, span in enumerate(call.output_spans) for _ in span]
    if call.is_forward:
        return axes, of_results
    axes += [
        *of_results,
        *(of_outputs[i] for i in call.grads),
        *(of_inputs[i] for i in call.tangents),
    ]
    if call.grads:
        return axes, [of_inputs[i] for i in call.wanted]
    return axes, [of_outputs[i] for i in Point(call, arrays, lambda *_: ()).floating_results()]
