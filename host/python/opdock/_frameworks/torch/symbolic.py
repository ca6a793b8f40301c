"""Output shapes in terms of a compiler's symbols, from inference that knows only numbers.

An output dimension is taken to be an input's only once inference has said so for every size in a
range, to which the compiled graph is then restricted. Any other is left to be read from the result.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol, TypeAlias

from opdock._errors import Error
from opdock._native import UNKNOWN

# The bounds on the length of a range, as powers of 2. A wider one is slower to prove, and a
# narrower one is left sooner, which compiles again.
_NARROWEST, _WIDEST = 18, 22

Shapes: TypeAlias = Sequence[tuple[Any, ...]]  # of ints and symbols


class Inference(Protocol):
    def output_shapes(self, inputs: Shapes) -> Shapes: ...

    def equal_dimensions(self, inputs: Shapes, i: int, d: int, sizes: range) -> Sequence[int]:
        """For each output, a mask of the dimensions that equal dimension d of input i."""


def infer_symbolically(
    inference: Inference, inputs: Shapes, new_symbol: Callable[[], Any]
) -> Shapes:
    """`new_symbol` stands for a dimension that only the kernel knows, or no one input decides."""
    known = tuple(tuple(n if type(n) is int else UNKNOWN for n in shape) for shape in inputs)
    outputs = inference.output_shapes(known)
    found: dict[tuple[int, int], Any] = {}
    for i, d in _places(known, UNKNOWN):
        symbol = inputs[i][d]
        if (size := symbol.node.hint) is None:
            continue
        candidates = {*_followers(inference, known, i, d, size)} & {*_places(outputs, UNKNOWN)}
        if not (candidates := candidates - found.keys()):
            continue
        length = 2 ** min(max(size.bit_length(), _NARROWEST), _WIDEST)
        sizes = range(size // length * length, (size // length + 1) * length)
        masks = inference.equal_dimensions(known, i, d, sizes)
        proven = [(output, dim) for output, dim in candidates if masks[output] >> dim & 1]
        # Comparing a symbol makes the compiler guard the graph with that comparison.
        if proven and sizes.start <= symbol < sizes.stop:
            found.update(dict.fromkeys(proven, symbol))
    for place in _places(outputs, UNKNOWN):
        if place not in found:
            found[place] = new_symbol()
    return [
        tuple(found.get((i, d), size) for d, size in enumerate(shape))
        for i, shape in enumerate(outputs)
    ]


def _places(shapes: Shapes, size: int) -> Iterator[tuple[int, int]]:
    return (
        (i, d) for i, shape in enumerate(shapes) for d, each in enumerate(shape) if each == size
    )


def _followers(
    inference: Inference, known: Shapes, i: int, d: int, size: int
) -> Iterator[tuple[int, int]]:
    """The output dimensions that equal dimension d of input i when that has this size."""
    shapes = [*known]
    shapes[i] = (*known[i][:d], size, *known[i][d + 1 :])
    try:
        return _places(inference.output_shapes(shapes), size)
    except Error:
        return iter(())
