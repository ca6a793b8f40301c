"""Who owns which memory: what a later write can reach, and where an update lands."""

import tracemalloc

import numpy as np
import opdock
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.mark.parametrize("kind", ["csr", "csc", "coo"])
def test_nothing_prepared_shares_memory_with_scipy(kind):
    matrix = scipy.sparse.csr_array([[1.0, 2.0], [3.0, 4.0]]).asformat(kind)
    prepared = opdock.tensor(matrix)
    for shared in matrix, prepared.to_scipy():
        shared.setdiag(0)
        shared.eliminate_zeros()
        assert prepared.to_numpy().tolist() == [[1, 2], [3, 4]]


def test_nor_does_a_tensor_made_of_scipys_arrays():
    matrix = scipy.sparse.csr_array([[1.0, 2.0], [3.0, 4.0]])
    prepared = opdock.Tensor.from_csr(matrix.data, matrix.indices, matrix.indptr, matrix.shape)
    matrix.setdiag(0)
    matrix.eliminate_zeros()
    assert prepared.to_numpy().tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_buffer_that_is_reused_before_backward(sparse, torch, is_compiled):
    def product(w, buffer):
        return sparse.inner_product(w, buffer)

    if is_compiled:
        torch.compiler.reset()
        product = torch.compile(product, backend="aot_eager", fullgraph=True)
    for _ in range(2):
        w, buffer = torch.ones(1, dtype=torch.float64, requires_grad=True), np.ones(1)
        first = product(w, buffer)
        buffer[:] = 10
        (first + product(w, buffer)).backward()
        assert w.grad.tolist() == [11]


def test_values_that_are_written_before_backward(sparse, torch, matrix):
    prepared, x = opdock.tensor(matrix), torch.ones(5, dtype=torch.float64, requires_grad=True)
    y, expected = sparse.dot(prepared, x), matrix.sum(0)
    prepared.values[:] = 0
    y.sum().backward()
    assert_allclose(x.grad, expected)


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_a_pullback_keeps_the_inputs_and_results_of_its_call(sparse, stranger, library):
    convert = pytest.importorskip(library).asarray
    w, x = convert(np.array([1.0, 2.0])), convert(np.array([3.0, 4.0]))
    _, pullback = sparse.inner_product.vjp(w, x)
    x *= 5
    assert pullback(convert(np.array(1.0)))[0].tolist() == [3, 4]
    (square, _), pullback = stranger.powers.vjp(w)
    square *= 0
    assert pullback(None, convert(np.ones(2)))[0].tolist() == [3, 12]


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_a_pullback_keeps_only_the_rows_that_it_needs_of_a_table(sparse, rng, library):
    convert = pytest.importorskip(library).asarray
    batch = opdock.Tensor.from_coo(convert(np.array([2.0, 0.0])), [0, 1], [7, 9], (2, 100_000))
    table, ones = convert(rng.normal(size=(100_000, 8))), convert(np.ones((2, 8)))
    table[9, 0] = np.nan
    tracemalloc.start()
    _, pullback = sparse.dot.vjp(batch, table, sparse_grad="rhs")
    assert tracemalloc.get_traced_memory()[1] < table.nbytes / 20
    tracemalloc.stop()
    table[8] = 0
    assert_allclose(pullback(ones)[0].values, [table[7].sum(), np.nan])
    table[9, 1] += 1  # a row that only a stored zero uses
    with pytest.raises(opdock.Error, match="rhs was written to after the call"):
        pullback(ones)


def test_an_update_refuses_what_is_not_the_callers_memory():
    pandas = pytest.importorskip("pandas")
    optim = opdock.load("optim")

    class Copying:
        def __array__(self, dtype=None, copy=None):
            return np.ones((2, 2))

    mixed = pandas.DataFrame({"a": np.ones(2), "b": np.ones(2, np.float32)})
    for target in mixed, Copying(), [[1.0, 1.0], [1.0, 1.0]]:
        with pytest.raises(opdock.Error, match="does not lend its own memory"):
            optim.sgd_momentum(target, np.ones((2, 2)), np.zeros((2, 2)), lr=1)
        with pytest.raises(opdock.Error, match="does not lend its own memory"):
            opdock.load("sparse").add(np.ones((2, 2)), np.ones((2, 2)), out=target)


def test_an_update_reaches_a_buffer():
    weights = np.ones(2)
    opdock.load("optim").sgd_momentum(memoryview(weights), np.ones(2), np.zeros(2), lr=0.25)
    assert_array_equal(weights, [0.75, 0.75])


def test_an_update_refuses_values_that_torch_negates_lazily(stranger, torch):
    values = torch.ones(1, dtype=torch.complex128).conj().imag
    matrix = opdock.Tensor.from_coo([1.0], [0], [0], (1, 1)).with_values(values)
    with pytest.raises(opdock.Error, match="does not lend its own memory"):
        stranger.increment(matrix)
