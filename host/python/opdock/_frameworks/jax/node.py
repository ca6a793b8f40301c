"""All that the primitive knows of a flat call besides its arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from opdock._core.derivatives import Point
from opdock._core.flat import FlatCall, flat_call
from opdock._core.framework import Array, dtype_name

NO_COUNT = -1
_KINDS_OF_BYTES = {"float64": "d", "int64": "q", "uint64": "u", "complex128": "z"}


class Type(NamedTuple):
    shape: tuple[Any, ...]
    dtype: str


class Node(NamedTuple):
    """Its arrays are those of the flat call, followed by a count for each padded argument.

    The counts of forward's padded outputs follow its results, and are arguments of a derivative.
    """

    name: str
    results: tuple[Type, ...]  # These leave out the counts.
    padded_inputs: tuple[int, ...] = ()
    padded_outputs: tuple[int, ...] = ()
    widened: tuple[int, ...] = ()  # These inputs are int32 to JAX, and int64 to the operator.
    lacking: tuple[tuple[int, str], ...] = ()  # These outputs have these dtypes, which JAX lacks.

    @property
    def call(self) -> FlatCall:
        return flat_call(self.name)

    @property
    def num_given_counts(self) -> int:
        return len(self.padded_inputs) + len(self.padded_outputs) * (not self.call.is_forward)

    @property
    def all_results(self) -> tuple[Type, ...]:
        return self.results + (Type((), "int32"),) * len(self.padded_outputs) * self.call.is_forward

    def split(self, arrays: Sequence[Array]) -> tuple[list[Array], list[Array]]:
        """The arguments of the flat call, and the counts."""
        end = len(arrays) - self.num_given_counts
        return [*arrays[:end]], [*arrays[end:]]

    def derivative(self, name: str, arrays: list[Array]) -> Node:
        call = flat_call(name)
        places = [call.values_at(i) for i in call.wanted]
        if not call.grads:
            outputs = Point(call, arrays, lambda *_: ()).floating_results()
            places = [call.num_arguments + call.output_spans[i].start for i in outputs]
        results = (Type(arrays[at].shape, dtype_name(arrays[at])) for at in places)
        return self._replace(name=name, results=(*results,))

    def kinds(self, num_arguments: int) -> str:
        """The bridge's attribute that says how it is to read each argument."""
        call, kinds = self.call, ["."] * num_arguments
        for i in self.widened:
            kinds[call.values_at(i)] = "w"
        for i, dtype in () if call.is_forward else self.lacking:
            is_saved = i >= call.binding.num_results
            at = call.num_arguments + call.output_spans[i].start
            kinds[at] = _KINDS_OF_BYTES[dtype] if is_saved else "w"
        kinds[call.first_variable : call.num_arguments] = "v" * len(call.variables)
        if call.is_random:
            kinds[call.first_variable - 1] = "k"
        return "".join(kinds)

    def counts(self, arguments: list[Array]) -> list[int]:
        """The bridge's attribute that numbers the count of each argument and each result."""
        call = self.call
        of_inputs, of_outputs = [NO_COUNT] * len(call.inputs), [NO_COUNT] * len(call.outputs)
        for number, i in enumerate(self.padded_inputs):
            of_inputs[i] = number
        for number, i in enumerate(self.padded_outputs, len(self.padded_inputs)):
            of_outputs[i] = number
        inputs = _spread(call.inputs, call.input_spans, of_inputs)
        inputs += [NO_COUNT] * (call.num_arguments - len(inputs))
        outputs = _spread([each.stype for each in call.outputs], call.output_spans, of_outputs)
        if call.is_forward:
            return [*inputs, *outputs, *(of_inputs[i] for i in call.mutated)]
        seeds = [*(of_outputs[i] for i in call.grads), *(of_inputs[i] for i in call.tangents)]
        if call.grads:
            return [*inputs, *outputs, *seeds, *(of_inputs[i] for i in call.wanted)]
        varying = Point(call, arguments, lambda *_: ()).floating_results()
        return [*inputs, *outputs, *seeds, *(of_outputs[i] for i in varying)]


def _spread(words: Sequence[str], spans: Sequence[range], numbers: Sequence[int]) -> list[int]:
    """Only values and indices have an item for each entry."""
    padded = {"csr": (0, 2), "csc": (0, 2), "csr_graph": (1,), "csc_graph": (1,)}
    return [
        number if k in padded.get(word, (0, 1)) else NO_COUNT
        for word, span, number in zip(words, spans, numbers, strict=True)
        for k in range(len(span))
    ]
