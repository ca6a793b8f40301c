"""Where the generated matrices have entries. This needs NumPy alone."""

import itertools
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

# Rows and columns, perhaps with repeats, and the size of the square matrix.
Positions: TypeAlias = tuple[NDArray[Any], NDArray[Any], int]


def uniform(size: int = 100_000, per_row: float = 20) -> Positions:
    columns = np.random.default_rng(1).integers(size, size=int(size * per_row))
    return np.arange(len(columns)) * size // len(columns), columns, size


def power_law(scale: int = 17, per_row: int = 16) -> Positions:
    """R-MAT (Chakrabarti, Zhan and Faloutsos, 2004), with the quadrant weights of Graph500."""
    random = np.random.default_rng(2)
    rows = columns = np.zeros(per_row << scale, np.int64)
    for _ in range(scale):
        quadrant = random.choice(4, len(rows), p=[0.57, 0.19, 0.19, 0.05])
        rows, columns = 2 * rows + quadrant // 2, 2 * columns + quadrant % 2
    return rows, columns, 1 << scale


def banded(size: int = 200_000, side: int = 58) -> Positions:
    """The 27-point stencil on a mesh of side x side layers."""
    offsets = np.array(list(itertools.product((-1, 0, 1), repeat=3))) @ [side * side, side, 1]
    rows = np.repeat(np.arange(size), len(offsets))
    columns = rows + np.tile(offsets, size)
    inside = (columns >= 0) & (columns < size)
    return rows[inside], columns[inside], size


GENERATED: dict[str, Callable[[], Positions]] = {"U": uniform, "P": power_law, "B": banded}
