"""A torch custom operator for one binding and one kind of inputs.

It carries dense tensors and numbers only:

    arguments   each input's values; each input's token; the random key; the sparse inputs' shapes
    returns     each output's values; for each sparse output its token, and an empty tensor whose
                shape is (0, *the output's)

A token stands for a pattern, as _pattern.py describes. What an input does not have is None.
"""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from opdock import _arrays, _autograd, _call, _native
from opdock._arguments import packed
from opdock._arrays import Array
from opdock._descriptors import DIFFERENTIABLE
from opdock._errors import Error
from opdock._operator import Operator, operators_by_id
from opdock._pattern import Operand, Pattern, joined, parts_of
from opdock._symbolic import UNKNOWN, Shapes, infer_symbolically


class Kind(NamedTuple):
    """All that is fixed about a tensor. A graph has no dtype or device of its own."""

    stype: str
    shape: tuple[int, ...]  # UNKNOWN where it may change
    dtype: Any
    device: Any

    def values_rank(self) -> int:
        return 1 if self.stype in ("csr", "csc") else len(self.shape)


_defined: dict[str, CustomOp] = {}


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def define(
    operator_id: str, attributes: Sequence[tuple[str, Any]], kinds: Sequence[Any]
) -> tuple[Any, ...]:
    """The name in torch.ops.opdock, each output's storage, how many are results, and if random.

    Empty if the call is refused with unknown sizes, as all of MXNet's are: then fix the sizes.
    """
    operator = operators_by_id[operator_id]
    library, descriptor = operator._library, operator._descriptor
    # torch's caches outlive the process, so the name tells apart all that changes the meaning.
    owner = operator_id if descriptor.stateful and operator._own_binding else None
    meaning = library.path, library.modified, operator._bound, owner, attributes, kinds
    digest = hashlib.sha256(repr(meaning).encode()).hexdigest()[:12]
    name = f"{descriptor.name.lstrip('_')}_{digest}"
    if name not in _defined:
        inputs = [kind and Kind(*kind) for kind in kinds]
        try:
            _defined[name] = CustomOp(name, operator, dict(attributes), inputs)
        except Error:
            if any(kind and UNKNOWN in kind.shape for kind in inputs):
                return ()
            raise
    custom = _defined[name]
    stypes = tuple(kind.stype for kind in custom.outputs)
    return name, stypes, custom.binding.num_results, custom.binding.random


class CustomOp:
    def __init__(
        self, name: str, operator: Operator, attributes: dict[str, Any], inputs: list[Kind | None]
    ) -> None:
        self.operator, self.attributes = operator, attributes
        self.binding = operator._binding(attributes)
        self.inputs = inputs
        self.device = next((kind.device for kind in self.inputs if kind and kind.device), "cpu")
        self.outputs = self._output_kinds()
        self._register(name)

    # ---- Inference -------------------------------------------------------------------------------

    def _infer(self, shapes: Shapes) -> list[tuple[Any, ...]]:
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
        request = binding.handle, outlines, outputs, binding.fallback, None, 0, False
        return [_native.describe(outline) for outline in _native.infer(request)]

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
        shapes = infer_symbolically(
            lambda shapes: [description[1] for description in self._infer(shapes)],
            self._input_shapes(arguments[: len(self.inputs)], arguments[-1]),
            new_size,
        )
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
        binding = self.operator._binding(self.attributes)  # afresh, if it has a state
        outputs, _ = _call.forward(binding, inputs, (), True, _number(arguments[-2]))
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
        ctx.save_for_backward(*self.binding.read_by_backward(values), *tokens, inputs[-2])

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
        half = len(saved) // 2
        found = iter(
            self.backward_op(saved[:half], saved[half:-1], saved[-1], results, ctx.sizes, wanted)
            if any(wanted)
            else ()
        )
        return *(next(found) if want else None for want in wanted), *[None] * (count + 2)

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
        read, tokens, key, grads, sizes, wanted = arguments
        values = [
            blank if array is None else array
            for array, blank in zip(read, self._blank_values(sizes), strict=True)
        ]
        operands = _operands([*self.inputs, *self.outputs], values, tokens)
        stand_ins = tuple(
            like if array is None else _native.with_values(joined(like, array), None)
            for like, array in map(parts_of, operands)
        )
        tape = _call.Tape(self.operator._binding(self.attributes), stand_ins, _number(key), True)
        return [grad for grad in _autograd.backward(tape, read, grads, wanted) if grad is not None]

    def _fake_backward(self, *arguments: Any) -> list[Array]:
        *_, sizes, wanted = arguments
        return list(itertools.compress(self._blank_values(sizes), wanted))

    # ---- Registering -----------------------------------------------------------------------------

    def _register(self, name: str) -> None:
        numbers = range(len(self.inputs))
        mutated = [i for i in self.binding.mutated if i in numbers]
        parameters = [f"Tensor{f'(a{i}!)' if i in mutated else ''}? values{i}" for i in numbers]
        parameters += [*(f"Tensor? token{i}" for i in numbers), "Tensor? key", "SymInt[] sizes"]
        returns = ["Tensor"] * sum(1 if kind.stype == "dense" else 3 for kind in self.outputs)
        forward_op = torch.library.custom_op(
            f"opdock::{name}",
            self._forward,
            mutates_args=[f"values{i}" for i in mutated],
            schema=f"({', '.join(parameters)}) -> ({', '.join(returns)})",
        )
        forward_op.register_fake(self._fake_forward)
        if mutated or not returns:
            return
        self.backward_op = torch.library.custom_op(
            f"opdock::{name}_backward",
            self._backward,
            mutates_args=[],
            schema="(Tensor?[] read, Tensor?[] tokens, Tensor? key, Tensor?[] grads, "
            "SymInt[] sizes, bool[] wanted) -> Tensor[]",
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
