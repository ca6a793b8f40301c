"""Makes a call one of the bridge's operators. Dynamo traces this, and other tracers run it."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch._dynamo.comptime import comptime
from torch.fx.experimental.symbolic_shapes import guard_or_false, guard_scalar, has_static_value

from opdock._arguments import Normalised, plain_attributes
from opdock._core.framework import Array, Patterns, Values, dtype_name
from opdock._core.naming import completed
from opdock._core.pattern import Pattern
from opdock._descriptors import python_name
from opdock._frameworks.torch import autocast, definition, patterns, watchers
from opdock._frameworks.torch.autograd import draw_key
from opdock._frameworks.torch.definition import Definition, define
from opdock._frameworks.torch.outlines import device_of
from opdock._native import ATTR_FLOAT, ATTR_INT, UNKNOWN
from opdock._operator import Operator
from opdock._tensor import Tensor


def is_array(value: Any) -> bool:
    """Dynamo sees NumPy's scalars as arrays too."""
    return isinstance(value, (torch.Tensor, np.ndarray, np.generic))


def call(operator: Operator, inputs: list[Any], out: Any, attributes: dict[str, Any]) -> Any:
    """Serves every tracer and transform but Dynamo. This code runs, so it takes any input."""
    for each in inputs:
        if isinstance(each, Tensor):
            each._thaw()  # A graph keeps its values as a constant, to which anyone may write.
    names = [k for k, value in attributes.items() if _is_symbolic(value)]
    changing = {k: _fixed_items(attributes[k]) for k in names}
    fixed = {k: value for k, value in attributes.items() if k not in names}
    fixed = plain_attributes(operator.__qualname__, operator._descriptor, fixed)
    examples = {k: definition.example(value) for k, value in changing.items()}
    binding = operator._binding(fixed | completed(operator._descriptor, examples))
    given = Normalised.of(binding, inputs, out, for_pullback=True)
    fixed = {k: value.item() if is_array(value) else value for k, value in fixed.items()}
    outputs = record(operator, given.patterns, given.values, fixed | changing)
    for target, (_, values) in zip(given.out, outputs, strict=False):
        if target is not None:
            patterns.from_outside(target).copy_(values)
    return given.packed(outputs)


def _is_symbolic(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_is_symbolic, value))
    if isinstance(value, torch.Tensor):
        return watchers.is_tracing() or watchers.is_opaque(value)
    return isinstance(value, watchers.SYMBOLS)


def _fixed_items(value: Any) -> Any:
    return [*map(int, value)] if isinstance(value, list | tuple) else value


def record(
    operator: Operator,
    given: Patterns,
    values: Values,
    attributes: dict[str, Any],
    shared: Sequence[int] = (),
) -> list[tuple[Pattern | None, Array]]:
    """Gives the pattern and the values of each result. The `shared` inputs view NumPy's memory."""
    are_numpys = [i in shared or isinstance(each, np.ndarray) for i, each in enumerate(values)]
    tensors = [_as_tensor(each) for each in values]
    indices = [None if each is None else patterns.arrays_of(each) for each in given]
    device = device_of([*(x for x in tensors if x is not None), *(x[0] for x in indices if x)])
    tracked = tuple(x is not None and x.requires_grad and torch.is_grad_enabled() for x in tensors)

    variables = _variables(operator, attributes)
    plan = _define(operator, given, tensors, device, tracked, attributes, variables)
    if plan.deciding:
        variables = {name: each for name, each in variables.items() if name not in plan.deciding}
        plan = _define(operator, given, tensors, device, tracked, attributes, variables)

    arguments: list[Array] = []
    places = []
    for i, word in enumerate(plan.inputs):
        places.append(len(arguments))
        array, parts = tensors[i], indices[i] or []
        if word.endswith("_graph"):
            arguments += patterns.as_graph(parts)
        elif array is not None:
            if autocast.needs_cast(array, plan.dtype):
                array = array.to(getattr(torch, plan.dtype))
            elif are_numpys[i] and i in plan.copied:
                array = torch.ops.opdock.snapshot(array)
            arguments += [array, *parts]
    if plan.is_random:
        arguments.append(
            draw_key() if plan.uses_key else torch.zeros((), dtype=torch.int64, device="cpu")
        )
    arguments += [variables[name] for name in plan.variables]
    mutated, targets = [places[i] for i in plan.mutated], _targets(plan, given, tensors, device)
    return _results(plan, given, _run(plan, arguments, mutated, targets))


@torch.library.custom_op("opdock::snapshot", mutates_args=())  # type: ignore[untyped-decorator]
def _snapshot(array: torch.Tensor) -> torch.Tensor:
    """A copy of NumPy's memory for backward, which a compiler would drop if it were a clone."""
    return array.clone()


_snapshot.register_fake(torch.empty_like)


def _as_tensor(array: Array | None) -> Array | None:
    return (
        array if array is None or isinstance(array, torch.Tensor) else patterns.from_outside(array)
    )


def _shape(pattern: Pattern | None, values: Array) -> Sequence[Any]:
    shape: Sequence[Any] = patterns.arrays_of(pattern)[-1].shape[1:] if pattern else values.shape
    return shape


def _targets(
    plan: Definition, given: Patterns, values: Sequence[Array], device: Any
) -> list[Array]:
    """They take after an updated input, so that vmap batches them as it has batched that."""
    return [
        values[plan.mutated[0]].new_empty(
            [n if isinstance(n, int) else _shape(given[n[0]], values[n[0]])[n[1]] for n in shape],
            dtype=getattr(torch, dtype),
            device=device,
        )
        for dtype, shape in plan.targets or ()
    ]


def _run(
    plan: Definition, arguments: list[Array], mutated: list[int], targets: list[Array]
) -> list[Array]:
    if plan.operator == "update":
        others = [each for at, each in enumerate(arguments) if at not in mutated]
        torch.ops.opdock.update(plan.name, [*(arguments[at] for at in mutated), *targets], others)
        return targets
    results = getattr(torch.ops.opdock, plan.operator)(plan.name, arguments)
    for k, at in enumerate(mutated):
        arguments[at].copy_(results[k - len(mutated)])
    return [*results]


def _results(
    plan: Definition, given: Patterns, arrays: list[Array]
) -> list[tuple[Pattern | None, Array]]:
    results, at = [], 0
    for stype, like in plan.outputs[: plan.num_results]:
        values, pattern = arrays[at], None if like is None else given[like]
        count = 1 if stype in ("dense", "like") else 3 if stype == "row_sparse" else 4
        if count > 1:
            pattern = patterns.listed(stype, False, arrays[at + 1 : at + count])
        elif pattern and (*values.shape[1:],) != pattern.values_shape()[1:]:  # Its rows differ.
            shape = patterns.carrier((pattern.shape[0], *values.shape[1:]))
            pattern = patterns.listed("row_sparse", False, [patterns.arrays_of(pattern)[0], shape])
        results.append((pattern, values))
        at += count
    return results


# ---- Attributes ----------------------------------------------------------------------------------


def _variables(operator: Operator, attributes: dict[str, Any]) -> dict[str, Array]:
    """The array that carries each attribute that may change between runs of the graph."""
    types = {python_name(each.name): each.type for each in operator._descriptor.attributes}
    variables = {}
    for name, value in attributes.items():
        if is_array(value):
            variables[name] = torch.as_tensor(value).cpu()
        elif not _is_number(value) or has_static_value(value):
            continue
        elif types.get(name) == ATTR_FLOAT:
            variables[name] = torch.ones((), dtype=torch.float64, device="cpu") * value
        elif types.get(name) == ATTR_INT and isinstance(value, (int, torch.SymInt)):
            variables[name] = (
                torch.full((), value, dtype=torch.int64, device="cpu")
                if guard_or_false(value < 0)
                else patterns.carrier([value])
            )
    return variables


def _is_number(value: Any) -> bool:
    return isinstance(value, (int, float, *watchers.SYMBOLS))


def _constant(value: Any) -> Any:
    """Each value of such an attribute gets a graph of its own."""
    if isinstance(value, (list, tuple)):
        return tuple(_constant(item) for item in value)
    return guard_scalar(value) if _is_number(value) else value


_hints = threading.local()


def _hint(number: Any) -> Any:
    """Dynamo would specialise on a number that it passed to `define`, so this looks it up."""
    if not torch.compiler.is_dynamo_compiling():
        return number
    comptime(_note_hint)
    return _noted_hint()


def _note_hint(context: Any) -> None:
    _hints.latest = definition.example(context.get_local("number").as_fake())


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _noted_hint() -> Any:
    return _hints.latest


def _define(
    operator: Operator,
    given: Patterns,
    tensors: Sequence[Array | None],
    device: torch.device,
    tracked: tuple[bool, ...],
    attributes: dict[str, Any],
    variables: dict[str, Array],
) -> Definition:
    everything = {**(operator._bound or {}), **attributes}
    constants = tuple(
        (k, _constant(value)) for k, value in everything.items() if k not in variables
    )
    names = tuple((name, is_array(attributes[name])) for name in variables)
    examples = [
        each if is_array(attributes[k]) else _hint(attributes[k]) for k, each in variables.items()
    ]
    fields: tuple[Any, ...] = ()
    for is_fixed in False, True:
        inputs = tuple(_outline(given[i], each, is_fixed) for i, each in enumerate(tensors))
        what = operator._local, operator._descriptor.name, inputs, str(device), tracked, constants
        if fields := define(*what, is_fixed, names, *examples):
            break
    return Definition(*fields)


def _outline(pattern: Pattern | None, values: Array | None, is_fixed: bool) -> tuple[Any, ...]:
    """The fields of an Outline."""
    if pattern is None and values is None:
        return ("none",)
    word = "dense" if pattern is None else pattern.stype + ("_graph" if values is None else "")
    sizes = tuple(guard_scalar(size) if is_fixed else UNKNOWN for size in _shape(pattern, values))
    return word, sizes, "bool" if values is None else dtype_name(values)
