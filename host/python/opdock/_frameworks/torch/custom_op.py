"""A torch custom operator for one binding and one outline of each input.

It carries dense tensors and numbers only:

    arguments   each input's values; each input's token; the random key; the attributes that are
                tensors; the sparse inputs' shapes
    returns     each output's values; for each sparse output its token, and an empty tensor whose
                shape is (0, *the output's)

A token stands for a pattern, as _core/pattern.py describes. What an input does not have is None.
"""

from __future__ import annotations

import functools
import hashlib
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from opdock import _native
from opdock._arguments import packed
from opdock._core.binding import Binding
from opdock._core.framework import Array, framework_named
from opdock._core.pattern import Pattern, find_outline
from opdock._core.tape import Tape
from opdock._errors import Error, FallbackWarning, issue_warnings
from opdock._frameworks.torch import autograd
from opdock._frameworks.torch.symbolic import Shapes, infer_symbolically
from opdock._native import UNKNOWN, UNSUPPORTED, Handle
from opdock._operator import Operator, operators_by_id


class Outline(NamedTuple):
    """All that is fixed about a tensor. A graph has no dtype or device of its own."""

    stype: str
    shape: tuple[int, ...]  # A size that may change is UNKNOWN.
    dtype: Any
    device: Any

    def values_rank(self) -> int:
        return 1 if self.stype in ("csr", "csc") else len(self.shape)

    def to_handle(self, shape: Sequence[int], device: object) -> Handle:
        dtype = str(self.dtype or "bool").removeprefix("torch.")
        return _native.outline(self.stype, tuple(shape), dtype, str(self.device or device))


_defined: dict[str, CustomOp] = {}


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def define(
    operator_id: str,
    attributes: Sequence[tuple[str, Any]],
    outlines: Sequence[Any],
    variables: Sequence[str],
    *examples: Array,
) -> tuple[Any, ...]:
    """The name in torch.ops.opdock, each output's storage, how many are results, if it is random,
    and which inputs its backward reads. `variables` names the attributes that are tensors.

    Empty if the call is refused with unknown sizes, as all of MXNet's are: then fix the sizes.
    """
    operator = operators_by_id[operator_id]
    # This is asked here, since some releases of Dynamo always answer yes in code that they trace.
    if torch.compiler.is_exporting():
        raise Error(f"{operator.__qualname__}: {autograd.NO_EXPORT}", UNSUPPORTED)
    library, descriptor = operator._library, operator._descriptor
    # torch's caches outlive the process, so the name tells apart all that changes the meaning.
    owner = operator_id if descriptor.stateful and operator._own_binding else None
    bound = operator._own_binding and (operator._own_binding.texts, operator._bound)
    meaning = library.path, library.stamp, bound, owner, attributes, outlines, variables
    digest = hashlib.sha256(repr(meaning).encode()).hexdigest()[:12]
    name = f"{descriptor.name.lstrip('_')}_{digest}"
    if name not in _defined:
        inputs = [outline and Outline(*outline) for outline in outlines]
        try:
            changing = {key: each.detach() for key, each in zip(variables, examples, strict=True)}
            _defined[name] = CustomOp(name, operator, dict(attributes), changing, inputs)
        except Error:
            if any(outline and UNKNOWN in outline.shape for outline in inputs):
                return ()
            raise
    custom = _defined[name]
    stypes = tuple(outline.stype for outline in custom.outputs)
    unread = _native.ARG_UNREAD | _native.ARG_MUTATED
    read = tuple(not each.flags & unread for each in custom.binding.inputs)
    is_random = bool(descriptor.flags & _native.OP_RANDOM)
    return name, stypes, custom.binding.num_results, is_random, read


@torch.library.custom_op("opdock::snapshot", mutates_args=())  # type: ignore[untyped-decorator]
def snapshot(array: torch.Tensor) -> torch.Tensor:
    """A copy of NumPy's memory for backward, which a compiler would drop if it were a clone."""
    return array.clone()


snapshot.register_fake(torch.empty_like)


class CustomOp:
    def __init__(
        self,
        name: str,
        operator: Operator,
        attributes: dict[str, Any],
        variables: dict[str, Array],
        inputs: list[Outline | None],
    ) -> None:
        self.operator, self.attributes, self.variables = operator, attributes, [*variables]
        self.binding = self._binding([*variables.values()])
        self.equal_dimensions = functools.cache(self._equal_dimensions)
        self.framework, self.inputs = framework_named("torch"), inputs
        self.device = next(
            (outline.device for outline in self.inputs if outline and outline.device), "cpu"
        )
        self.outputs = self._output_outlines()
        self._register(name)

    def _binding(self, variables: Sequence[Array]) -> Binding:
        """A new one for each call, if the operator has a state and is not bound."""
        changing = dict(zip(self.variables, variables, strict=True))
        return self.operator._binding({**self.attributes, **changing})

    # ---- Inference -------------------------------------------------------------------------------

    def _handles(self, shapes: Shapes) -> tuple[Handle | None, ...]:
        pairs = zip(self.inputs, shapes, strict=True)
        return tuple(outline and outline.to_handle(shape, self.device) for outline, shape in pairs)

    def output_shapes(self, inputs: Shapes) -> Shapes:
        """An attribute that is a tensor may change any size."""
        shapes = [each.shape for each in _native.infer(self.binding, self._handles(inputs))]
        return [(UNKNOWN,) * len(shape) for shape in shapes] if self.variables else shapes

    def _equal_dimensions(self, inputs: Shapes, i: int, d: int, sizes: range) -> Sequence[int]:
        handles = self._handles(inputs)
        return _native.equal_dimensions(self.binding, handles, i, d, sizes.start, sizes.stop)

    def _output_outlines(self) -> list[Outline]:
        handles = self._handles([outline.shape if outline else () for outline in self.inputs])
        return [
            Outline(each.stype, each.shape, getattr(torch, each.dtype), self.device)
            for each in _native.infer(self.binding, handles)
        ]

    def _input_shapes(self, values: Sequence[Array], sizes: Sequence[int]) -> Shapes:
        shapes, remaining = [], iter(sizes)
        for outline, array in zip(self.inputs, values, strict=True):
            if outline is None or UNKNOWN not in outline.shape:
                shapes.append(outline.shape if outline else ())
            elif outline.stype == "dense":
                shapes.append(tuple(array.shape))
            else:
                shapes.append(tuple(itertools.islice(remaining, len(outline.shape))))
        return shapes

    def _fake_forward(self, *arguments: Any) -> Any:
        new_size = torch.library.get_ctx().new_dynamic_size
        inputs = self._input_shapes(arguments[: len(self.inputs)], arguments[-1])
        shapes = infer_symbolically(self, inputs, new_size)
        values, patterns = [], []
        for outline, shape in zip(self.outputs, shapes, strict=True):
            if outline.stype != "dense":
                patterns += [torch.empty(1, dtype=torch.int64, device="cpu"), _carrier(shape)]
                shape = (new_size(), *(shape[1:] if outline.stype == "row_sparse" else ()))
            values.append(torch.empty(shape, dtype=outline.dtype, device=outline.device))
        return packed(values + patterns)

    # ---- Running ---------------------------------------------------------------------------------

    def _forward(self, *arguments: Any) -> Any:
        count = len(self.inputs)
        values, tokens, (key, *variables, _) = (
            arguments[:count],
            arguments[count : 2 * count],
            arguments[2 * count :],
        )
        patterns = _patterns(self.inputs, tokens)
        outcome = _native.forward(
            self.framework, self._binding(variables), patterns, values, (), _number(key)
        )
        issue_warnings(FallbackWarning)
        returned = outcome.values
        for found, outline in zip(outcome.outlines[count:], self.outputs, strict=True):
            form = found.stype, len(found.shape), getattr(torch, found.dtype)
            if form != (outline.stype, len(outline.shape), outline.dtype):
                raise Error(
                    f"{self.binding.name}: an attribute that is a tensor changed a result's dtype, "
                    "rank or storage type under torch.compile; pass it as a Python number",
                    UNSUPPORTED,
                )
            if outline.stype != "dense":
                returned += [torch.from_numpy(Pattern.of(found).token), _carrier(found.shape)]
        return packed(returned)

    def _setup_context(self, ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        count, returned = len(self.inputs), [output] if torch.is_tensor(output) else output
        values = [*inputs[:count], *returned[: len(self.outputs)]]
        output_tokens = iter(returned[len(self.outputs) :: 2])
        tokens = [*inputs[count : 2 * count]]
        tokens += [
            None if outline.stype == "dense" else next(output_tokens) for outline in self.outputs
        ]
        ctx.sizes = [size for array in values if array is not None for size in array.shape]
        ctx.save_for_backward(
            *self.binding.read_by_backward(values), *tokens, *inputs[2 * count : -1]
        )

    def _differentiate(self, ctx: Any, *grads: Array | None) -> tuple[Array | None, ...]:
        count, saved = len(self.inputs), ctx.saved_tensors
        needed = ctx.needs_input_grad[:count]
        wanted = [bool(need and i in self.binding.differentiable) for i, need in enumerate(needed)]
        results = [
            grad if outline.dtype.is_floating_point or outline.dtype.is_complex else None
            for grad, outline in zip(grads[: self.binding.num_results], self.outputs, strict=False)
        ]
        results += [None] * (len(self.outputs) - len(results))
        both = count + len(self.outputs)
        read, tokens, (key, *variables) = saved[:both], saved[both : 2 * both], saved[2 * both :]
        found = iter(
            self.backward_op(read, tokens, key, variables, results, ctx.sizes, wanted)
            if any(wanted)
            else ()
        )
        input_grads = [next(found) if want else None for want in wanted]
        return *input_grads, *[None] * (count + len(variables) + 2)

    def _empty_values(self, sizes: Sequence[int], wanted: Sequence[bool]) -> list[Array | None]:
        """Untouched memory like the values of each input and output that is wanted."""
        remaining, empties = iter(sizes), []
        for outline, want in zip([*self.inputs, *self.outputs], wanted, strict=False):
            empty = None
            if outline and outline.dtype:
                shape = tuple(itertools.islice(remaining, outline.values_rank()))
                empty = (
                    torch.empty(shape, dtype=outline.dtype, device=outline.device) if want else None
                )
            empties.append(empty)
        return empties

    def _backward(self, *arguments: Any) -> list[Array]:
        read, tokens, key, variables, grads, sizes, wanted = arguments
        patterns = _patterns([*self.inputs, *self.outputs], tokens)
        empties = self._empty_values(sizes, [array is None for array in read])
        handles = []
        for pattern, array, empty in zip(patterns, read, empties, strict=True):
            values = empty if array is None else array
            dense = None if values is None else self.framework.to_handle(values)
            joined = pattern.with_values(dense) if pattern and dense else pattern or dense
            handles.append(joined and joined.with_values(None))
        tape = Tape(self.framework, self._binding(variables), tuple(handles), _number(key))
        return [grad for grad in autograd.backward(tape, read, grads, wanted) if grad is not None]

    def _fake_backward(self, *arguments: Any) -> list[Array]:
        *_, sizes, wanted = arguments
        return [each for each in self._empty_values(sizes, wanted) if each is not None]

    # ---- Registering -----------------------------------------------------------------------------

    def _register(self, name: str) -> None:
        numbers = range(len(self.inputs))
        mutated = [i for i in self.binding.mutated if i in numbers]
        parameters = [f"Tensor{f'(a{i}!)' if i in mutated else ''}? values{i}" for i in numbers]
        parameters += [*(f"Tensor? token{i}" for i in numbers), "Tensor? key"]
        parameters += [
            *(f"Tensor variable{i}" for i in range(len(self.variables))),
            "SymInt[] sizes",
        ]
        returns = ["Tensor"] * sum(1 if outline.stype == "dense" else 3 for outline in self.outputs)
        forward_op = torch.library.custom_op(
            f"opdock::{name}",
            self._forward,
            mutates_args=[f"values{i}" for i in mutated],
            schema=f"({', '.join(parameters)}) -> ({', '.join(returns)})",
        )
        forward_op.register_fake(self._fake_forward)
        if self.binding.descriptor.stateful and self.operator._own_binding:
            # Otherwise a compiler may merge, reorder or drop calls that change the state.
            forward_op.register_effect(torch.library.EffectType.ORDERED)
        if mutated or not returns:
            return
        self.backward_op = torch.library.custom_op(
            f"opdock::{name}_backward",
            self._backward,
            mutates_args=[],
            schema="(Tensor?[] read, Tensor?[] tokens, Tensor? key, Tensor[] variables, "
            "Tensor?[] grads, SymInt[] sizes, bool[] wanted) -> Tensor[]",
        )
        self.backward_op.register_fake(self._fake_backward)
        forward_op.register_autograd(self._differentiate, setup_context=self._setup_context)


def _patterns(
    outlines: Sequence[Outline | None], tokens: Sequence[Array | None]
) -> tuple[Handle | None, ...]:
    pairs = zip(outlines, tokens, strict=True)
    return tuple(
        None if token is None or outline is None else find_outline(token, outline.stype)
        for outline, token in pairs
    )


def _number(key: Array | None) -> int | None:
    return None if key is None else int(key)


def _carrier(shape: Sequence[int]) -> Array:
    return torch.empty((0, *shape), dtype=torch.bool, device="cpu")
