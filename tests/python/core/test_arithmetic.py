"""A Tensor's arithmetic gives what SciPy's sparse arrays give."""

import operator
from itertools import product

import ml_dtypes
import numpy as np
import opdock
import pytest
import scipy.sparse
from arithmetic_cases import STYPES, as_dense, draw, store

each_stype = pytest.mark.parametrize("stype", STYPES)
DTYPES = np.float64, np.float32, np.int64, np.int8, np.uint8, np.bool_


def assert_like(found, expected, note=""):
    if scipy.sparse.issparse(expected):
        assert isinstance(found, opdock.Tensor), note
        assert found.stype != "dense", note
    found, expected = as_dense(found), as_dense(expected)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype), note
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6, err_msg=note)


def model(array, stype):
    """The object whose arithmetic a Tensor of this storage type follows."""
    return array if stype == "dense" else scipy.sparse.csr_array(array)


def random_shape(rng):
    return tuple(rng.choice([0, 1, 2, 5, 7], 2, p=[0.05, 0.15, 0.2, 0.3, 0.3]).tolist())


@each_stype
@pytest.mark.parametrize("other", [*STYPES, "numpy", "scipy"])
def test_two_operands(rng, stype, other):
    for _ in range(25):
        m, n = random_shape(rng)
        first, second = rng.choice(DTYPES[:-1]), rng.choice(DTYPES)
        for op in operator.add, operator.sub, operator.mul:
            kinds = stype, "dense" if other == "numpy" else other
            shapes = [
                [(m, n), (m, n), (1, n), (m, 1), (1, 1)][rng.integers(5) if may_shrink else 0]
                for may_shrink in (op is operator.mul, op is operator.mul or kinds[1] == "dense")
            ]
            x, y = draw(rng, shapes[0], first), draw(rng, shapes[1], second)
            y = y[0] if other == "numpy" and len(y) == 1 and rng.random() < 0.5 else y
            ours, theirs = [store(x, stype), store(y, other)], [*map(model, (x, y), kinds)]
            for step in 1, -1:
                note = f"{op.__name__} {x.shape} {x.dtype} {y.shape} {y.dtype} {step}"
                found, exact = op(*ours[::step]), op(*(x, y)[::step])
                expected = op(*theirs[::step])
                assert_like(found, exact, note)
                is_sparse = getattr(found, "stype", "dense") != "dense"
                assert isinstance(found, opdock.Tensor) == (is_sparse or other != "numpy"), note
                if min(x.size, y.size) > 1:  # SciPy has habits of its own for smaller arrays.
                    assert is_sparse == scipy.sparse.issparse(expected), note
                    assert_like(found, expected, note)


def test_a_product_stores_only_what_both_operands_do(rng):
    x, y = draw(rng, (9, 8)), draw(rng, (9, 8))
    for left, right in product([x, x[:, 1:2], x[2:3]], [y, y[:, 1:2], y[2:3]]):
        for stypes in product(["csr", "csc"], repeat=2):
            found = store(left, stypes[0]) * store(right, stypes[1])
            assert found.nnz == np.count_nonzero(left * right)


@each_stype
@pytest.mark.parametrize("dtype", DTYPES[:3])
def test_scalars(rng, stype, dtype):
    x = draw(rng, (5, 4), dtype)
    ours, theirs = store(x, stype), model(x, stype)
    for c in 2, -0.5, np.float32(3), np.float64(3), np.int8(2), np.array(1.5), 1j:
        for found, exact in (ours * c, x * c), (c * ours, c * x), (ours / c, x / c):
            assert found.stype == stype
            assert_like(found, exact, repr(c))
    for function in operator.neg, lambda a: sum([a, a]), lambda a: 0 - a, lambda a: a - 0.0 * a:
        assert_like(function(ours), function(theirs))


@each_stype
def test_dividing_by_dense_arrays(rng, stype):
    for dtype, shape in product(DTYPES[:3], [(5, 4), (5, 1), (4,), (1, 1)]):
        x, y = draw(rng, (5, 4), dtype), rng.integers(1, 9, shape).astype(dtype)
        assert_like(store(x, stype) / y, model(x, stype) / y)


@each_stype
@pytest.mark.parametrize("dtype", DTYPES)
def test_reductions(rng, stype, dtype):
    for _ in range(4):
        x = draw(rng, random_shape(rng), dtype)
        ours, theirs = store(x, stype), scipy.sparse.csr_array(x)
        for axis in None, 0, 1, -1, -2, (1, 0):
            assert_like(ours.sum(axis), x.sum(axis))
            if x.size:
                assert_like(ours.sum(axis), theirs.sum(axis))
                assert_like(ours.mean(axis=axis), theirs.mean(axis=axis))
        assert np.isscalar(ours.sum())
        for k in 0, 1, -2, 9:
            assert_like(ours.diagonal(k), theirs.diagonal(k))


@pytest.mark.parametrize("half", [np.float16, ml_dtypes.bfloat16])
def test_halves_keep_their_dtype_and_a_mean_that_fits(half):
    a = store(np.full((2, 4), 2.0**14), "csr").astype(half)
    assert {x.dtype for x in (a * 0.5, 2 * a, a / 3, a - a.T.T, a.mean())} == {np.dtype(half)}
    assert a.mean(1).astype(float).tolist() == [2**14] * 2


@pytest.mark.parametrize("function", [np.sum, np.mean])
def test_numpys_reductions_take_a_tensor(rng, function):
    x = draw(rng, (5, 7), np.float64)
    for axis in None, 0, 1:
        assert_like(function(store(x, "csr"), axis), function(x, axis))
    for option in {"dtype": np.float32}, {"out": np.zeros(())}:
        with pytest.raises(opdock.Error, match="takes no dtype or out"):
            function(store(x, "csr"), **option)


def test_complex_values_are_scaled_or_sent_to_scipy(rng):
    x = draw(rng, (5, 7), np.float64) * 1j
    a = store(x, "csr")
    assert (a * 2).to_scipy().toarray().tolist() == (x * 2).tolist() == (a + x).tolist()
    for refused in a.sum, a.mean, lambda: a + store(x.T, "csr").T, lambda: a * x:
        with pytest.raises(opdock.Error, match=r"complex values; use A\.to_scipy"):
            refused()


def test_row_sparse_tensors_of_other_ranks(rng):
    for shape in (6, 1, 1), (6, 2, 3):
        x, y = (rng.normal(size=shape) for _ in range(2))
        x[1] = y[3] = 0
        a, b = store(x, "row_sparse"), store(y, "row_sparse")
        for function in operator.add, operator.mul, lambda a, b, y=y: (a * y - b / 2).mean():
            assert_like(function(a, b), function(x, y))


def test_a_huge_matrix_is_never_made_dense():
    n = 10**6
    a = opdock.Tensor.from_coo([2.0, 3.0], [0, n - 1], [5, n - 1], (n, n))
    row = opdock.tensor(scipy.sparse.csr_array(np.ones((1, n))))
    b = (a + a.T) * np.ones((n, 1)) * row * a / 2 - a * np.ones(n)
    assert (b.nnz, b.sum(), b.mean(0)[-1] * n, b.diagonal()[-1]) == (2, 6, 6, 6)


def test_results_do_not_share_values_with_operands(matrix):
    a = opdock.tensor(matrix)
    for result in a + 0, a * 1, a / 1:
        result.values[:] = 7
    assert a.is_frozen
    assert_like(a, matrix)


def test_integers_are_exact_or_refused():
    a = store(np.array([[2**26 + 1, 2**52 - 1]]), "csr")
    assert (a + a.T.T[:, [0, 1]]).values.tolist() == [2**27 + 2, 2**53 - 2]
    assert (a * 1000).values.tolist() == [1000 * (2**26 + 1), 1000 * (2**52 - 1)]
    for call in lambda: a * np.array([1, 3]), (a * 2).sum, lambda: a * 4 - a:
        with pytest.raises(opdock.Error, match=r"exact only below 2\*\*53"):
            call()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda a: a + 1, "would make a sparse tensor dense"),
        (lambda a: np.float64(1) - a, "would make a sparse tensor dense"),
        (lambda a: a / a, "divide by each of its zeros"),
        (lambda a: 2 / a, "divide by each of its zeros"),
        (lambda a: a * np.ones(6), r"shapes \(6, 5\) and \(6,\); .* v\[:, None\]"),
        (lambda a: a + a.T, r"shapes \(6, 5\) and \(5, 6\)"),
        (lambda a: a + a[0], "does not broadcast a sparse tensor"),
        (lambda a: a * np.ones((2, 6, 5)), "broadcast only with sparse matrices"),
        (lambda a: scipy.sparse.csr_matrix(a.to_scipy()) * a, "matrix product for a csr_matrix"),
        (lambda a: a.to_numpy().view(np.matrix) * a, "matrix product for a matrix"),
        (lambda a: a * np.ma.ones(5), "would lose its mask"),
        (lambda a: a.to_scipy().multiply(a), "never made dense"),
        (lambda a: a.sum(2), "from -2 to 1"),
        (lambda a: a.sum((0, -2)), "different ones"),
        (lambda a: a.mean(0.0), "not 0.0"),
        (lambda a: a.diagonal(0.5), "a matrix and an integer"),
    ],
)
def test_bad_input(matrix, call, message):
    with pytest.raises(opdock.Error, match=message):
        call(opdock.tensor(matrix))


@pytest.mark.parametrize("name", ["sum", "mean", "diagonal"])
def test_a_wrong_keyword_names_the_public_class(matrix, name):
    with pytest.raises(TypeError, match=rf"^Tensor\.{name}\(\) got an unexpected keyword .*'dim'"):
        getattr(opdock.tensor(matrix), name)(dim=0)


def test_other_classes_get_their_turn(matrix):
    class Other:
        def __radd__(self, other):
            return "theirs"

    a = opdock.tensor(matrix)
    assert a + Other() == "theirs"
    assert_like(matrix.T @ a, matrix.T @ matrix)
    for other in None, "2", opdock.Graph(matrix):
        with pytest.raises(TypeError):
            a - other
