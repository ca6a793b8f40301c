"""The seeded matrices and dense operands that every suite uses."""

import itertools
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import scipy.io
import scipy.sparse
from numpy.typing import DTypeLike, NDArray

Matrix: TypeAlias = scipy.sparse.csr_array


def from_positions(rows: NDArray[Any], columns: NDArray[Any], size: int) -> Matrix:
    """A square float32 matrix with int32 indices, and a random value at each distinct position."""
    positions = (rows.astype(np.int32), columns.astype(np.int32))
    matrix = Matrix((np.ones(len(rows), np.float32), positions), shape=(size, size))
    matrix.data[:] = np.random.default_rng(0).uniform(-1, 1, matrix.nnz)
    return matrix


def uniform(size: int = 100_000, per_row: float = 20) -> Matrix:
    columns = np.random.default_rng(1).integers(size, size=int(size * per_row))
    return from_positions(np.arange(len(columns)) * size // len(columns), columns, size)


def power_law(scale: int = 17, per_row: int = 16) -> Matrix:
    """R-MAT (Chakrabarti, Zhan and Faloutsos, 2004), with the quadrant weights of Graph500."""
    random = np.random.default_rng(2)
    rows = columns = np.zeros(per_row << scale, np.int64)
    for _ in range(scale):
        quadrant = random.choice(4, len(rows), p=[0.57, 0.19, 0.19, 0.05])
        rows, columns = 2 * rows + quadrant // 2, 2 * columns + quadrant % 2
    return from_positions(rows, columns, 1 << scale)


def banded(size: int = 200_000, side: int = 58) -> Matrix:
    """The 27-point stencil on a mesh of side x side layers."""
    offsets = np.array(list(itertools.product((-1, 0, 1), repeat=3))) @ [side * side, side, 1]
    rows = np.repeat(np.arange(size), len(offsets))
    columns = rows + np.tile(offsets, size)
    inside = (columns >= 0) & (columns < size)
    return from_positions(rows[inside], columns[inside], size)


GENERATED: dict[str, Callable[[], Matrix]] = {"U": uniform, "P": power_law, "B": banded}


@cache
def matrix(name: str) -> Matrix:
    """U, P, B or a Matrix Market file, as float32 csr. Callers share it, and must not change it."""
    if name in GENERATED:
        return GENERATED[name]()
    return Matrix(scipy.io.mmread(name, spmatrix=False), dtype=np.float32)


def short_name(name: str) -> str:
    return name if name in GENERATED else f"{Path(name).parent.name}/{Path(name).stem}"


def dense(shape: tuple[int, ...], dtype: DTypeLike, aligned: bool, seed: int = 3) -> NDArray[Any]:
    """Values from -1 to 1 that start on a cache line, or 16 bytes past one as large arrays do."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    block = np.empty(size + 128, np.uint8)
    start = -block.ctypes.data % 64 + (0 if aligned else 16)
    array = block[start : start + size].view(dtype).reshape(shape)
    np.random.default_rng(seed).random(dtype=array.dtype, out=array)
    array *= 2
    array -= 1
    return array
