"""Random operands in every storage type, and the comparison of an operator with plain NumPy."""

import numpy as np
import opdock
import scipy.sparse

sparse = opdock.load("sparse")

STYPES = ["csr", "csc", "row_sparse", "dense"]
SHAPES = [(7, 5), (1, 6), (6, 1), (0, 4), (4, 0)]
# Each float type, and each width of index, once.
TYPES = [(np.float32, np.int32), (np.float64, np.int64)]


def from_scipy(matrix, stype, index_dtype=np.int32):
    """The matrix in a storage type, without the help of the plugin."""
    if stype == "dense":
        return matrix.toarray()
    if stype == "row_sparse":
        matrix = matrix.tocsr()
        rows = np.flatnonzero(np.diff(matrix.indptr)).astype(index_dtype)
        return opdock.Tensor.from_rows(matrix[rows].toarray(), rows, matrix.shape)
    matrix = matrix.asformat(stype)
    indices, indptr = matrix.indices.astype(index_dtype), matrix.indptr.astype(index_dtype)
    return getattr(opdock.Tensor, "from_" + stype)(matrix.data, indices, indptr, matrix.shape)


def store(array, stype, index_dtype=np.int32):
    """An array in a storage type, which leaves out its zeros."""
    array = np.asarray(array)
    if stype == "dense":
        return array
    if stype == "row_sparse":
        rows = np.flatnonzero(array.any(axis=tuple(range(1, array.ndim)))).astype(index_dtype)
        return opdock.Tensor.from_rows(array[rows], rows, array.shape)
    return from_scipy(scipy.sparse.coo_array(array), stype, index_dtype)


def draw(rng, shape, stype, types=TYPES[1], density=0.5):
    """Sparse ones have empty rows and columns."""
    array = rng.normal(size=shape).astype(types[0])
    if stype != "dense":
        array[rng.random(shape[0]) < 0.25] = 0
    if stype in ("csr", "csc"):
        array[:, rng.random(shape[1]) < 0.2] = 0
        array[rng.random(shape) >= density] = 0
    return store(array, stype, types[1])


def stype_of(x):
    return x.stype if isinstance(x, opdock.Tensor) else "dense"


def dense(x):
    return x.to_numpy() if isinstance(x, opdock.Tensor) else np.asarray(x)


def values(x):
    return x.values if isinstance(x, opdock.Tensor) else np.asarray(x)


def with_values(x, new):
    return x.with_values(new, order="storage") if isinstance(x, opdock.Tensor) else new


def stored(x):
    """Where x stores a value, as a dense array of bools."""
    return dense(with_values(x, np.ones(values(x).shape, bool)))


def assert_close(actual, expected, dtype):
    tolerance = 2e-5 if dtype == np.float32 else 1e-7
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


def differences(loss, array, where, step=1e-5):
    """Central differences of loss(), which reads `array`."""
    gradient = np.zeros(array.shape)
    for position in map(tuple, np.argwhere(where)):
        middle = array[position]
        array[position] = middle + step
        above = loss()
        array[position] = middle - step
        gradient[position] = (above - loss()) / (2 * step)
        array[position] = middle
    return gradient


def agrees(operator, reference, inputs, stype, differentiable=(0,), /, **attrs):
    """Asserts that the result and its gradients are those of `reference` on dense float64 arrays.

    The gradient of a sparse input is compared at its stored positions. Returns the result.
    """
    out, pullback = operator.vjp(*inputs, **attrs)
    arrays = [dense(x).astype(float) if dense(x).dtype.kind == "f" else dense(x) for x in inputs]
    dtype = values(inputs[differentiable[0]]).dtype
    assert (stype_of(out), values(out).dtype) == (stype, dtype)
    assert_close(dense(out), reference(*arrays), dtype)

    weights = np.random.default_rng(0).normal(size=values(out).shape).astype(dtype)
    out_grad = with_values(out, weights)
    gradients = pullback(out_grad)
    weights = dense(out_grad)
    for i in differentiable:
        where = stored(inputs[i])
        expected = differences(lambda: np.sum(weights * reference(*arrays)), arrays[i], where)
        assert_close(dense(gradients[i]), expected, dtype)
        if "sparse_grad" not in attrs:
            assert stype_of(gradients[i]) == stype_of(inputs[i])
            assert np.array_equal(stored(gradients[i]), where)
    return out


def random_matrix(size, count):
    rng = np.random.default_rng(1)
    rows, cols = rng.integers(0, size, (2, count))
    return scipy.sparse.csr_array((rng.normal(size=count), (rows, cols)), (size, size))


def run_both_ways(name, inputs, attrs):
    """An operator's result, and then its gradients, if it has any."""
    out, pullback = getattr(sparse, name).vjp(*inputs, **attrs)
    if name in ("one_hot", "allclose", "random_normal_like"):
        return [out]
    return [out, *(gradient for gradient in pullback(out) if gradient is not None)]
