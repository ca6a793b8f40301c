"""Results that fit their dtype, from sums and attributes that do not."""

import numpy as np
import opdock
import pytest
import scipy.sparse
from sparse_cases import dense, sparse, store


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("width", [2, 5, 16, 67])
@pytest.mark.parametrize("terms", [7, 2501])
def test_a_partial_sum_may_overflow(rng, terms, width, dtype):
    """In units of a large power of two these sums are exact. They rise far, and end at 1."""
    unit = dtype(2) ** (np.finfo(dtype).maxexp - 2)
    signs = np.where(np.arange(terms) <= terms // 2, 1, -1).astype(dtype)
    factors = rng.choice([-2, 1, 2], width).astype(dtype)
    row, x = scipy.sparse.csr_array(signs[None]), np.tile(unit * factors, (terms, 1))
    for lhs, attrs in [(row, {}), (row.T.tocsr(), {"transpose_a": True})]:
        for form in (lhs, opdock.tensor(lhs)):
            assert (sparse.dot(form, x, **attrs) / unit).tolist() == [factors.tolist()]
    everywhere = scipy.sparse.csr_array(np.ones((1, width), dtype))
    sampled = sparse.sampled_dot(everywhere, signs[None], x)
    assert (sampled.data / unit).tolist() == factors.tolist()


@pytest.mark.parametrize(("factor", "size"), [(1e-50, 1e30), (1e50, 1e-30)])
def test_a_factor_need_not_fit_float32(stype, factor, size):
    array = np.float32(size) * np.array([[1, 0], [2, 3]], np.float32)
    x, ids, ones = store(array, stype), np.arange(2), np.ones(2, np.float32)
    nothing = np.zeros_like(array)
    for out in [
        sparse.add(x, nothing, alpha=factor),
        sparse.add(nothing, x, beta=factor),
        sparse.addmm(nothing, x, np.diag(ones), alpha=factor),
        sparse.addmm(array, x, nothing, beta=factor),
        sparse.gather(x, ids, alpha=factor),
        sparse.scatter(x, ids, size=2, alpha=factor),
        sparse.scale(x, ones, alpha=factor),
    ]:
        np.testing.assert_allclose(dense(out), factor * array.astype(float), 1e-6)


def test_a_threshold_beyond_float32_is_still_finite():
    x = np.array([np.inf, -np.inf, 3e38], np.float32)
    assert sparse.soft_threshold(x, threshold=1e50).tolist() == [np.inf, -np.inf, 0]
