"""The results of a flat call on fake or meta tensors, with a compiler's symbols for their sizes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import guard_or_false, statically_known_true

from opdock import _native
from opdock._core.binding import Binding
from opdock._core.derivatives import Point
from opdock._core.flat import FlatCall, flat_call
from opdock._core.framework import Array
from opdock._core.naming import (
    Outline,
    first_with_values,
    handles_of,
    outlines_of,
    with_sizes,
)
from opdock._core.rules import NNZ, Algebra, follow_rule
from opdock._errors import Error
from opdock._frameworks.torch.outlines import device_of, hint, host_device
from opdock._frameworks.torch.patterns import carrier
from opdock._native import UNKNOWN, Handle


class Unknown:
    """A size that only the running kernel knows. It gets a symbol once a result has it."""

    def __init__(self, bound: Any = None) -> None:
        self.bound, self.symbol = bound, None

    def size(self, name: str) -> Any:
        is_bounded = not isinstance(self.bound, Unknown | None) and hint(self.bound) < 2**62
        if is_bounded and statically_known_true(self.bound == 0):
            return 0  # torch would replace a symbol with that, and then miss it among the results.
        if self.symbol is None:
            try:
                self.symbol = torch.library.get_ctx().new_dynamic_size()
            except RuntimeError as cause:
                if type(cause) is not RuntimeError:  # The compiler handles its own kinds.
                    raise
                raise Error(
                    f"{name}: the size of a result depends on data that meta tensors lack"
                ) from None
            if is_bounded:
                torch._check(self.symbol <= self.bound)
        return self.symbol


def _broadcast(a: Any, b: Any) -> Any:
    if guard_or_false(a == 1):
        return b
    if not guard_or_false(b == 1):
        torch._check(a == b)
    return a


_ALGEBRA = Algebra(torch.sym_min, torch.sym_max, _broadcast, torch._check, Unknown)


def _sizes(
    call: FlatCall, arguments: Sequence[Array], inputs: Sequence[Outline], device: str
) -> tuple[tuple[Handle, ...], dict[tuple[int, int], Any]]:
    """The outputs, for their types and ranks, and those of their sizes that can be known."""
    given = dict(zip(call.variables, arguments[call.first_variable :], strict=True))
    numbers = {name: each.shape[1] for name, each in given.items() if each.dim() == 2}
    binding = call.rebound({k: hint(n) for k, n in numbers.items() if hint(n) != UNKNOWN})
    if any(output.shape is not None for output in call.outputs):
        sizes = {
            (i, d): n for i, out in enumerate(call.outputs) for d, n in enumerate(out.shape or ())
        }
        return _infer(binding, with_sizes(inputs, hint), device), sizes
    if not binding.shapes and binding.infers_shape:
        return _fixed_sizes(binding, inputs, device)
    handles = handles_of(with_sizes(inputs, hint), device)
    outputs, steps = _native.infer(binding, handles), _native.size_steps(binding, handles)
    if steps is None:
        first = [*inputs, Outline("none")][first_with_values(inputs)]
        return outputs, {(i, d): n for i in range(len(outputs)) for d, n in enumerate(first.shape)}
    names = [each.name for each in binding.descriptor.attributes]
    attributes = {names.index(name): numbers.get(name, Unknown()) for name in given}
    return outputs, follow_rule(steps, inputs, attributes, _ALGEBRA)


def _infer(binding: Binding, inputs: Sequence[Outline], device: str) -> tuple[Handle, ...]:
    return _native.infer(binding, handles_of(inputs, device))


def _fixed_sizes(
    binding: Binding, inputs: Sequence[Outline], device: str
) -> tuple[tuple[Handle, ...], dict[tuple[int, int], Any]]:
    """inferShape knows only numbers, so the graph is tied to the sizes that it is asked about."""

    def fix(size: Any) -> int:
        return UNKNOWN if hint(size) == UNKNOWN else int(size)

    outputs = _infer(
        binding, with_sizes([each._replace(nnz=UNKNOWN) for each in inputs], fix), device
    )
    if any(UNKNOWN in each.shape for each in outputs):
        outputs = _infer(binding, with_sizes(inputs, fix), device)
    return outputs, {(i, d): n for i, each in enumerate(outputs) for d, n in enumerate(each.shape)}


def _forward(call: FlatCall, arguments: Sequence[Array]) -> list[Array]:
    inputs, device, name = outlines_of(call, arguments), device_of(arguments), call.binding.name
    outputs, sizes = _sizes(call, arguments, inputs, host_device(device))

    def size(i: int, d: int) -> Any:
        found = sizes.get((i, d), UNKNOWN)
        found = Unknown() if type(found) is int and found == UNKNOWN else found
        return found.size(name) if isinstance(found, Unknown) else found

    def empty(shape: Sequence[Any], dtype: str = "int64") -> Array:
        return torch.empty(shape, dtype=getattr(torch, dtype), device=device)

    results = []
    for i, (output, word) in enumerate(zip(outputs, call.outputs, strict=True)):
        stype = word.stype if word.like is None else inputs[word.like].stype
        if output.stype != stype:
            raise Error(f"{name}: gives {output.stype}, but the graph was made for {stype}")
        if word.like is not None:
            row = [size(i, d) for d in range(1, len(output.shape)) if stype == "row_sparse"]
            results.append(empty([inputs[word.like].nnz, *row], output.dtype))
            continue
        shape = [size(i, d) for d in range(len(output.shape))]
        if stype == "dense":
            results.append(empty(shape, output.dtype))
            continue
        nnz = size(i, NNZ)
        if stype == "row_sparse":
            results.append(empty([nnz, *shape[1:]], output.dtype))
        else:
            results += [empty([nnz], output.dtype), empty([shape[stype == "csc"] + 1])]
        results += [empty([nnz]), carrier(shape)]
    return results


def results(name: str, arguments: Sequence[Array]) -> list[Array]:
    call = flat_call(name)
    expected = call.num_arguments
    expected += 0 if call.is_forward else call.num_results + len(call.grads) + len(call.tangents)
    if len(arguments) != expected:
        raise Error(
            f"{call.binding.name}: its name calls for {expected} arrays, not {len(arguments)}"
        )
    if call.is_forward:
        found = _forward(call, arguments)
        places = [call.values_at(i) for i in call.mutated if call.copies]
    elif call.grads:
        found, places = [], [call.values_at(i) for i in call.wanted]
    else:
        outputs = Point(call, [*arguments], results).floating_results()
        found, places = [], [call.num_arguments + call.output_spans[i].start for i in outputs]
    return found + [arguments[at].new_empty(arguments[at].shape) for at in places]
