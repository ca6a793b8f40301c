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


def summed(terms):
    """What the host makes of the rows of `terms`, given as repeats of one row."""
    shape = (1, terms.shape[1])
    return opdock.Tensor.from_rows(terms, np.zeros(len(terms), "i4"), shape).values[0]


def test_a_sum_of_repeats_does_not_stall():
    ids = np.zeros(2**25, "i4")
    assert opdock.Tensor.from_coo(np.ones(2**25, "f4"), ids, ids, (1, 1)).to_numpy() == 2**25


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "c8", "c16"])
def test_repeats_are_rounded_once(dtype):
    random = np.random.default_rng(0)
    for _ in range(20):
        real, imaginary = random.normal(size=(2, random.integers(2, 300), random.integers(1, 150)))
        terms = (real + 1j * imaginary if dtype[0] == "c" else real).astype(dtype)
        exact = terms.astype(np.promote_types(dtype, "f8")).cumsum(0)[-1]
        np.testing.assert_array_equal(summed(terms), exact.astype(dtype))


def test_every_float16_sums_as_numpy_rounds_it():
    every = np.arange(2**16, dtype="u2").view("f2")
    random = np.random.default_rng(0)
    for other in [every, -every, np.roll(every, 1), *(random.permutation(every) for _ in range(8))]:
        with np.errstate(all="ignore"):
            expected = (every.astype("f8") + other.astype("f8")).astype("f2")
        actual, is_nan = summed(np.stack([every, other])), np.isnan(expected)
        np.testing.assert_array_equal(np.isnan(actual), is_nan)
        np.testing.assert_array_equal(actual.view("u2")[~is_nan], expected.view("u2")[~is_nan])


def test_every_bfloat16_sums_as_torch_rounds_it():
    torch = pytest.importorskip("torch")
    every = torch.arange(-(2**15), 2**15).short().view(torch.bfloat16)
    for other in [every, -every, every.roll(1), every.roll(300), every.roll(2**15 + 1000)]:
        actual = summed(torch.stack([every, other]))
        torch.testing.assert_close(actual, every + other, rtol=0, atol=0, equal_nan=True)
