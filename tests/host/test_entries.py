"""Entries in every order and form, against SciPy's sorting and summing."""

import numpy as np
import opdock
import pytest
import scipy.sparse as sp


def draw(random, order):
    """A SciPy matrix that has its entries as drawn, and their rows and columns."""
    shape = tuple(random.integers(1, random.choice([8, 400]), 2))
    cells = random.integers(shape[0] * shape[1], size=random.integers(random.choice([10, 1500])))
    if order == "sorted":
        cells.sort()
    elif order == "distinct":
        cells = np.unique(cells)
    elif order == "compressed":
        cells = cells[np.argsort(cells // shape[1], kind="stable")]
    rows, columns = np.array(np.unravel_index(cells, shape), random.choice(["i4", "i8"]))
    values = random.integers(1, 4, len(cells)).astype(random.choice(["i1", "f4", "f8", "c16"]))
    indptr = np.searchsorted(rows, np.arange(shape[0] + 1))
    if order == "compressed":
        return sp.csr_array((values, columns, indptr), shape=shape), rows, columns
    return sp.coo_array((values, (rows, columns)), shape=shape), rows, columns


@pytest.mark.parametrize("order", ["random", "sorted", "distinct", "compressed"])
def test_entries_are_sorted_and_summed_or_numbered(order):
    random = np.random.default_rng(0)
    for _ in range(100):
        matrix, rows, columns = draw(random, order)
        np.testing.assert_array_equal(opdock.Graph(matrix).edges(), (rows, columns))
        actual, expected = opdock.tensor(matrix).to_scipy(), matrix.tocoo().tocsr()
        for part in ("indptr", "indices", "data"):
            np.testing.assert_array_equal(getattr(actual, part), getattr(expected, part))
