"""Decides how a graph is to hold a traced call. Dynamo runs this, and keeps the answer."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from opdock._core import library as libraries
from opdock._core.binding import Binding
from opdock._core.flat import find_local, flat_call
from opdock._core.naming import (
    Outline,
    as_declared,
    choose_name,
    completed,
    deciding_attributes,
    handles_of,
)
from opdock._descriptors import python_name
from opdock._errors import Error, writes_into_tracked
from opdock._frameworks.torch import autocast, onnx, operators, watchers
from opdock._frameworks.torch.outlines import hint, host_device
from opdock._native import UNSUPPORTED


class Definition(NamedTuple):
    """The lists of numbers are positions among the inputs."""

    deciding: tuple[str, ...]  # If these numbers must be constants, the other fields are unset.
    operator: str = ""  # which of the bridge's
    name: str = ""
    inputs: tuple[str, ...] = ()  # the name's words
    outputs: tuple[tuple[str, int | None], ...] = ()  # each one's word, and the input it is like
    num_results: int = 0
    variables: tuple[str, ...] = ()
    is_random: bool = False
    uses_key: bool = False
    dtype: Any = None  # what autocast casts to
    mutated: tuple[int, ...] = ()
    targets: Any = None  # as in Naming
    copied: tuple[int, ...] = ()  # Backward reads these, so it needs a copy of a NumPy array.


class Request(NamedTuple):
    local: str
    operator: str
    inputs: tuple[tuple[Any, ...], ...]
    device: str
    tracked: tuple[bool, ...]
    constants: tuple[tuple[str, Any], ...]
    is_fixed: bool  # whether the inputs' sizes are given
    variables: tuple[tuple[str, bool], ...]  # each one's name, and whether it is an array
    examples: tuple[Any, ...]
    low_precision: str | None
    is_saved: bool
    is_for_onnx: bool  # Nothing is updated in place there.


def example(value: Any) -> Any:
    """The value that a variable has now, or None if the tracer does not know it."""
    if isinstance(value, watchers.SYMBOLS):
        return None if value.node.hint is None else hint(value)
    if not isinstance(value, torch.Tensor):
        return value.tolist() if hasattr(value, "tolist") else value
    with watchers.unwatched():
        return None if watchers.is_opaque(value) else value.detach().tolist()


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def define(*fields: Any) -> tuple[Any, ...]:
    """Takes the fields of a Request up to `variables`, and then an example of each variable.

    Gives the fields of a Definition, or nothing if it must be asked again with the inputs' sizes.
    """
    operators.register()
    known = Request._fields.index("examples")
    low = autocast.low_precision(fields[Request._fields.index("device")])
    # Exporting is asked for here, since some releases of Dynamo always say yes in traced code.
    examples = tuple(map(example, fields[known:]))
    purpose = torch.compiler.is_exporting(), onnx.is_exporting()
    request = Request._make([*fields[:known], examples, low, *purpose])
    return _cached(_Key(request), libraries.loads)


class _Key:
    """Tells apart 1, 1.0 and True, as the attributes' parser does."""

    def __init__(self, request: Request) -> None:
        self.request, self.text = request, repr(request)

    def __hash__(self) -> int:
        return hash(self.text)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Key) and self.text == other.text


@functools.lru_cache(maxsize=1024)
def _cached(key: _Key, loads: int) -> tuple[Any, ...]:
    try:
        return (*(_define(key.request) or ()),)
    except Error:
        if key.request.is_fixed:
            raise
        return ()  # Its inference may need sizes. If not, they make a better message.


def _define(request: Request) -> Definition | None:
    library, bound = find_local(request.local)
    descriptor = library.descriptor(request.operator)

    def bind(variables: dict[str, Any]) -> Binding:
        attributes = dict(request.constants) | variables
        return bound or Binding.of(library, descriptor, attributes, is_bound=True)

    names = [name for name, _ in request.variables]
    examples = completed(descriptor, dict(zip(names, request.examples, strict=True)))
    binding, device = bind(examples), host_device(torch.device(request.device))
    needs_sizes = binding.infers_shape and not binding.shapes and binding.outputs
    if needs_sizes and (examples or binding.mutated) and not request.is_fixed:
        return None
    outlines = as_declared(binding, [Outline(*each) for each in request.inputs])
    dtype = autocast.choose(binding, outlines, device, request.low_precision)
    outlines = autocast.cast_outlines(outlines, dtype)
    deciding = deciding_attributes(bind, handles_of(outlines, device), examples)
    if numbers := [k for k, is_array in request.variables if k in deciding and not is_array]:
        return Definition((*numbers,))

    tracked = [i for i, is_tracked in enumerate(request.tracked) if is_tracked]
    _check(request, binding, tracked, is_bound=bound is not None)
    is_recorded = any(i in binding.differentiable for i in tracked)
    naming = choose_name(
        binding,
        outlines,
        device,
        variables=[*examples],
        is_loose=bool(deciding),
        is_recorded=is_recorded or bound is not None or request.is_for_onnx,
        local=None if request.is_saved else request.local,
    )
    call = flat_call(naming.name)
    read = [i for i in range(len(outlines)) if call.values_at(i) not in call.unread]
    return Definition(
        (),
        "update" if naming.targets is not None else "ordered" if bound else "call",
        naming.name,
        (*call.inputs,),
        tuple((each.stype, each.like) for each in naming.outputs),
        binding.num_results,
        (*map(python_name, call.variables),),
        call.is_random,
        call.uses_key,
        dtype,
        (*call.mutated,),
        naming.targets,
        tuple(i for i in read if is_recorded and not request.is_saved and i not in call.mutated),
    )


def _check(request: Request, binding: Binding, tracked: Sequence[int], *, is_bound: bool) -> None:
    if any(i in binding.mutated for i in tracked):
        raise writes_into_tracked(binding.name)
    if any(i in binding.sparse_grads for i in tracked):
        raise Error(
            f"{binding.name}: a traced or transformed call cannot give a sparse gradient; "
            "drop sparse_grad, or call it under torch.no_grad()",
            UNSUPPORTED,
        )
    if is_bound and (request.is_saved or not operators.CAN_ORDER):
        cause = "has a state, which this graph cannot hold; call it without bind()"
        raise Error(f"{binding.name}: {cause}", UNSUPPORTED)
    if request.is_saved:
        libraries.check_saveable(binding.library, binding.name)
