"""A torch custom operator for one binding and one kind of inputs.

It carries dense tensors and numbers only:

    arguments   each input's values; each input's token; the random key; the attributes that are
                tensors; the sparse inputs' shapes
    returns     each output's values; for each sparse output its token, and an empty tensor whose
                shape is (0, *the output's)

A token stands for a pattern, as _pattern.py describes. What an input does not have is None.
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
from opdock._core import call as _call
from opdock._core import framework as _arrays
from opdock._core.binding import Binding
from opdock._core.framework import Array
from opdock._core.pattern import Operand, Pattern, joined, parts_of
from opdock._descriptors import DIFFERENTIABLE, MUTATED, UNREAD
from opdock._errors import UNSUPPORTED, Error
from opdock._frameworks.torch import autograd as _autograd
from opdock._frameworks.torch.symbolic import UNKNOWN, Shapes, infer_symbolically
from opdock._operator import Operator, operators_by_id


class Kind(NamedTuple):
    """All that is fixed about a tensor. A graph has no dtype or device of its own."""

    stype: str
    shape: tuple[int, ...]  # UNKNOWN where it may change
    dtype: Any
    device: Any

    def values_rank(self) -> int:
        return 1 if self.stype in ("csr", "csc") else len(self.shape)

    def form(self) -> tuple[Any, ...]:
        return self.stype, self.values_rank(), self.dtype


def _form(output: Operand) -> tuple[Any, ...]:
    values: Array = output.values
    return output.pattern.stype if output.pattern else "dense", values.ndim, values.dtype


_defined: dict[str, CustomOp] = {}


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def define(
    operator_id: str,
    attributes: Sequence[tuple[str, Any]],
    kinds: Sequence[Any],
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
        raise Error(
            f"{operator.__qualname__}: cannot be exported, since its plugin and its patterns "
            "belong to this process; use torch.compile, or save the module with torch.save",
            UNSUPPORTED,
        )
    library, descriptor = operator._library, operator._descriptor
    # torch's caches outlive the process, so the name tells apart all that changes the meaning.
    owner = operator_id if descriptor.stateful and operator._own_binding else None
    meaning = library.path, library.stamp, operator._bound, owner, attributes, kinds, variables
    digest = hashlib.sha256(repr(meaning).encode()).hexdigest()[:12]
    name = f"{descriptor.name.lstrip('_')}_{digest}"
    if name not in _defined:
        inputs = [kind and Kind(*kind) for kind in kinds]
        try:
            changing = {key: each.detach() for key, each in zip(variables, examples, strict=True)}
            _defined[name] = CustomOp(name, operator, dict(attributes), changing, inputs)
        except Error:
            if any(kind and UNKNOWN in kind.shape for kind in inputs):
                return ()
            raise
    custom = _defined[name]
    stypes = tuple(kind.stype for kind in custom.outputs)
    read = tuple(not each.flags & (UNREAD | MUTATED) for each in custom.binding.inputs)
    return name, stypes, custom.binding.num_results, custom.binding.random, read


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
        inputs: list[Kind | None],
    ) -> None:
        self.operator, self.attributes, self.variables = operator, attributes, [*variables]
        self.binding = self._binding([*variables.values()])
        self.equal_dimensions = functools.cache(self._equal_dimensions)
        self.inputs = inputs
        self.device = next((kind.device for kind in self.inputs if kind and kind.device), "cpu")
        self.outputs = self._output_kinds()
        self._register(name)

    def _binding(self, variables: Sequence[Array]) -> Binding:
        """A new one for each call, if the operator has a state and is not bound."""
        changing = dict(zip(self.variables, variables, strict=True))
        return self.operator._binding({**self.attributes, **changing})

    # ---- Inference -------------------------------------------------------------------------------

    def _request(self, shapes: Shapes) -> _native.Request:
        outlines = tuple(
            kind
            and _native.outline(
                kind.stype,
                tuple(shape),
                str(kind.dtype or "bool").removeprefix("torch."),
                _arrays.device_code(kind.device or self.device),
            )
            for kind, shape in zip(self.inputs, shapes, strict=True)
        )
        binding = self.binding
        outputs = (None,) * len(binding.outputs)
        return binding.handle, outlines, outputs, binding.fallback, None, 0, False

    def _infer(self, shapes: Shapes) -> list[tuple[Any, ...]]:
        return [_native.describe(outline) for outline in _native.infer(self._request(shapes))]

    def output_shapes(self, inputs: Shapes) -> Shapes:
        """An attribute that is a tensor may change any size."""
        shapes = [description[1] for description in self._infer(inputs)]
        return [(UNKNOWN,) * len(shape) for shape in shapes] if self.variables else shapes

    def _equal_dimensions(self, inputs: Shapes, i: int, d: int, sizes: range) -> Sequence[int]:
        return _native.equal_dimensions(self._request(inputs), i, d, sizes.start, sizes.stop)

    def _output_kinds(self) -> list[Kind]:
        outputs = self._infer([kind.shape if kind else () for kind in self.inputs])
        return [
            Kind(stype, shape, getattr(torch, dtype), self.device)
            for stype, shape, dtype, *_ in outputs
        ]

    def _input_shapes(self, values: Sequence[Array], sizes: Sequence[int]) -> Shapes:
        shapes, remaining = [], iter(sizes)
        for kind, array in zip(self.inputs, values, strict=True):
            if kind is None or UNKNOWN not in kind.shape:
                shapes.append(kind.shape if kind else ())
            elif kind.stype == "dense":
                shapes.append(tuple(array.shape))
            else:
                shapes.append(tuple(itertools.islice(remaining, len(kind.shape))))
        return shapes

    def _fake_forward(self, *arguments: Any) -> Any:
        new_size = torch.library.get_ctx().new_dynamic_size
        inputs = self._input_shapes(arguments[: len(self.inputs)], arguments[-1])
        shapes = infer_symbolically(self, inputs, new_size)
        values, patterns = [], []
        for kind, shape in zip(self.outputs, shapes, strict=True):
            if kind.stype != "dense":
                patterns += [torch.empty(1, dtype=torch.int64, device="cpu"), _carrier(shape)]
                shape = (new_size(), *(shape[1:] if kind.stype == "row_sparse" else ()))
            values.append(torch.empty(shape, dtype=kind.dtype, device=kind.device))
        return packed(values + patterns)

    # ---- Running ---------------------------------------------------------------------------------

    def _forward(self, *arguments: Any) -> Any:
        count = len(self.inputs)
        inputs = _operands(self.inputs, arguments[:count], arguments[count : 2 * count])
        key, *variables, _ = arguments[2 * count :]
        outputs, _ = _call.forward(self._binding(variables), inputs, (), True, _number(key))
        if variables and [*map(_form, outputs)] != [each.form() for each in self.outputs]:
            raise Error(
                f"{self.binding.name}: an attribute that is a tensor changed a result's dtype, "
                "rank or storage type under torch.compile; pass it as a Python number",
                UNSUPPORTED,
            )
        patterns = [
            tensor
            for pattern, _ in outputs
            if pattern
            for tensor in (torch.from_numpy(pattern.token), _carrier(pattern.shape))
        ]
        return packed([output.values for output in outputs] + patterns)

    def _setup_context(self, ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        count, returned = len(self.inputs), [output] if torch.is_tensor(output) else output
        values = [*inputs[:count], *returned[: len(self.outputs)]]
        output_tokens = iter(returned[len(self.outputs) :: 2])
        tokens = [*inputs[count : 2 * count]]
        tokens += [None if kind.stype == "dense" else next(output_tokens) for kind in self.outputs]
        ctx.sizes = [size for array in values if array is not None for size in array.shape]
        ctx.save_for_backward(
            *self.binding.read_by_backward(values), *tokens, *inputs[2 * count : -1]
        )

    def _differentiate(self, ctx: Any, *grads: Array | None) -> tuple[Array | None, ...]:
        count, saved = len(self.inputs), ctx.saved_tensors
        wanted = [
            bool(needed and argument.flags & DIFFERENTIABLE)
            for needed, argument in zip(
                ctx.needs_input_grad[:count], self.binding.inputs, strict=False
            )
        ]
        results = [
            grad if kind.dtype.is_floating_point or kind.dtype.is_complex else None
            for grad, kind in zip(grads[: self.binding.num_results], self.outputs, strict=False)
        ]
        results += [None] * (len(self.outputs) - len(results))
        both = count + len(self.outputs)
        read, tokens, (key, *variables) = saved[:both], saved[both : 2 * both], saved[2 * both :]
        found = iter(
            self.backward_op(read, tokens, key, variables, results, ctx.sizes, wanted)
            if any(wanted)
            else ()
        )
        return *(next(found) if want else None for want in wanted), *[None] * (
            count + len(variables) + 2
        )

    def _blank_values(self, sizes: Sequence[int]) -> list[Array | None]:
        """Untouched memory like the values of each input and output."""
        remaining = iter(sizes)
        return [
            torch.empty(
                tuple(itertools.islice(remaining, kind.values_rank())),
                dtype=kind.dtype,
                device=kind.device,
            )
            if kind and kind.dtype
            else None
            for kind in [*self.inputs, *self.outputs]
        ]

    def _backward(self, *arguments: Any) -> list[Array]:
        read, tokens, key, variables, grads, sizes, wanted = arguments
        values = [
            blank if array is None else array
            for array, blank in zip(read, self._blank_values(sizes), strict=True)
        ]
        operands = _operands([*self.inputs, *self.outputs], values, tokens)
        stand_ins = tuple(
            like if array is None else _native.with_values(joined(like, array), None)
            for like, array in map(parts_of, operands)
        )
        tape = _call.Tape(self._binding(variables), stand_ins, _number(key), True)
        return [grad for grad in _autograd.backward(tape, read, grads, wanted) if grad is not None]

    def _fake_backward(self, *arguments: Any) -> list[Array]:
        *_, sizes, wanted = arguments
        return list(itertools.compress(self._blank_values(sizes), wanted))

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
        returns = ["Tensor"] * sum(1 if kind.stype == "dense" else 3 for kind in self.outputs)
        forward_op = torch.library.custom_op(
            f"opdock::{name}",
            self._forward,
            mutates_args=[f"values{i}" for i in mutated],
            schema=f"({', '.join(parameters)}) -> ({', '.join(returns)})",
        )
        forward_op.register_fake(self._fake_forward)
        if self.binding.stateful and self.operator._own_binding:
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


def _operands(
    kinds: Sequence[Kind | None], values: Sequence[Array | None], tokens: Sequence[Array | None]
) -> list[Operand | None]:
    return [
        kind and Operand(None if token is None else Pattern.find(token, kind.stype), array)
        for kind, array, token in zip(kinds, values, tokens, strict=True)
    ]


def _number(key: Array | None) -> int | None:
    return None if key is None else int(key)


def _carrier(shape: Sequence[int]) -> Array:
    return torch.empty((0, *shape), dtype=torch.bool, device="cpu")
