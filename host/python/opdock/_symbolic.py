"""Output shapes in terms of a compiler's symbols, from inference that knows only numbers.

Asking with the sizes at hand would tie the compiled graph to them. So inference is asked with every
symbol unknown, and then with one symbol at a time set to two trial values. An output dimension that
follows both trials is that symbol.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

from opdock._errors import Error

UNKNOWN = -1

_TRIALS = (1009, 10_007)

Shapes: TypeAlias = Sequence[tuple[Any, ...]]  # of ints and symbols
_Infer: TypeAlias = Callable[[Shapes], Shapes]


def infer_symbolically(infer: _Infer, inputs: Shapes, new_symbol: Callable[[], Any]) -> Shapes:
    """`new_symbol` stands for a dimension that only the kernel knows, or no one input decides."""
    known = [tuple(size if type(size) is int else UNKNOWN for size in shape) for shape in inputs]
    found: dict[tuple[int, int], Any] = {}
    for i, d in _places(known, UNKNOWN):
        for place in _followers(infer, known, i, d):
            found.setdefault(place, inputs[i][d])
    outputs = infer(known)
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


def _followers(infer: _Infer, known: Shapes, i: int, d: int) -> set[tuple[int, int]]:
    """The output dimensions that equal dimension d of input i."""
    matches = []
    for trial in _TRIALS:
        shapes = list(known)
        shapes[i] = (*known[i][:d], trial, *known[i][d + 1 :])
        try:
            matches.append(set(_places(infer(shapes), trial)))
        except Error:  # a fixed dimension elsewhere rules the trial out
            return set()
    return set.intersection(*matches)
