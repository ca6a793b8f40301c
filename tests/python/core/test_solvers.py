"""SciPy's solvers take a Tensor as it is. Dense algebra judges their answers."""

import ctypes

import numpy as np
import opdock
import pytest
from arithmetic_cases import STYPES, draw, store
from scipy.sparse import linalg

N = 30
each_stype = pytest.mark.parametrize("stype", STYPES)


def system(rng, symmetric):
    x = draw(rng, (N, N))
    return (x + x.T if symmetric else x) + np.diag(rng.uniform(15, 60, N))


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-7)


@each_stype
@pytest.mark.parametrize("name", ["cg", "minres", "gmres", "bicgstab", "bicg", "qmr"])
def test_linear_systems(rng, stype, name):
    x, b = system(rng, name in ("cg", "minres")), rng.normal(size=N)
    jacobi = store(np.diag(1 / x.diagonal()), stype)
    for options in [{}] if name == "qmr" else [{}, {"M": jacobi}]:
        found, failure = getattr(linalg, name)(store(x, stype), b, rtol=1e-11, **options)
        assert not failure
        assert_close(found, np.linalg.solve(x, b))


@each_stype
@pytest.mark.parametrize("shape", [(N, 12), (12, N)])
def test_rectangular_matrices(rng, stype, shape):
    x, b = draw(rng, shape), rng.normal(size=shape[0])
    a = store(x, stype)
    for solve in linalg.lsqr, linalg.lsmr:
        assert_close(solve(a, b, atol=1e-13, btol=1e-13, conlim=0)[0], np.linalg.pinv(x) @ b)
    u, s, vh = linalg.svds(a, 3, v0=np.ones(12))
    assert_close(np.sort(s), np.linalg.svd(x)[1][2::-1])
    assert_close(u.T @ x @ vh.T, np.diag(s))
    wrapped, block = linalg.aslinearoperator(a), rng.normal(size=(shape[0], 2))
    assert_close(wrapped @ (wrapped.H @ block), x @ x.T @ block)
    assert_close(wrapped.rmatmat(block), x.T @ block)


@each_stype
def test_eigenvalues(rng, stype):
    x = system(rng, symmetric=True)
    a, values, start = store(x, stype), np.linalg.eigvalsh(x), rng.normal(size=(N, 2))
    assert_close(linalg.eigsh(a, 2, v0=start[:, 0])[0], values[-2:])
    assert_close(linalg.eigsh(a, 2, sigma=0, v0=start[:, 0])[0], values[:2])
    jacobi = store(np.diag(1 / x.diagonal()), stype)
    found = linalg.lobpcg(a, start, M=jacobi, largest=False, tol=1e-6, maxiter=200)[0]
    assert_close(found, values[:2])
    x = system(rng, symmetric=False)
    largest = linalg.eigs(store(x, stype), 1, v0=start[:, 0])[0]
    assert_close(abs(largest), abs(np.linalg.eigvals(x)).max())


@pytest.mark.parametrize("dtype", [np.int32, np.float16, np.float32, np.float64])
@pytest.mark.parametrize("factor", [1, 1.0, 1 + 2j])
def test_dtypes_are_promoted(rng, dtype, factor):
    x, b = system(rng, symmetric=False).round(), rng.integers(9, size=N) * factor
    a = store(x, "csr").astype(dtype)
    solve = linalg.lsqr if dtype == np.float16 else linalg.gmres  # As with SciPy's own arrays.
    options = {"atol": 1e-12, "btol": 1e-12} if dtype == np.float16 else {"rtol": 1e-11}
    assert_close(solve(a, b, **options)[0], np.linalg.solve(x, b))
    assert a.is_frozen


def test_a_write_reaches_the_next_product():
    a = opdock.Tensor.from_coo(np.float32([2]), [0], [0], (1, 1))
    wrapped = linalg.aslinearoperator(a)
    assert wrapped @ np.ones(1) == 2
    for value in 3, 4:
        a.values[0] = value
        assert wrapped @ np.ones(1) == value


def test_products_run_on_the_threads_of_the_solvers_blas(script):
    """So opdock starts its own threads only for the product outside, and no bit differs."""
    if not hasattr(ctypes.CDLL(np.linalg._umath_linalg.__file__), "gotoblas_pthread"):
        pytest.skip("NumPy's BLAS does not lend its threads")
    source = """
        import pathlib, numpy as np, opdock, scipy.sparse
        from scipy.sparse import linalg
        def has_pool():
            names = pathlib.Path("/proc/self/task").glob("*/comm")
            return "opdock" in [each.read_text().strip() for each in names]
        opdock.set_num_threads(1)
        band = scipy.sparse.diags_array([-1.0, 3, -1], offsets=[-1, 0, 1], shape=(50000, 50000))
        a = opdock.tensor(band)
        b = np.random.default_rng(0).normal(size=50000)
        def solve():
            return linalg.cg(a, b)[0].tobytes() + linalg.eigsh(a, 1, tol=0.1, v0=b)[1].tobytes()
        alone = solve()
        opdock.set_num_threads(2)
        print(solve() == alone, has_pool())
        a.matvec(b)
        print(has_pool())
    """
    assert script(source, OPENBLAS_NUM_THREADS="2").split() == ["True", "False", "True"]


def test_what_cannot_work(matrix):
    a = opdock.tensor(matrix)
    with pytest.raises(opdock.Error, match="complex matrices; pass"):
        linalg.lsqr(a * 1j, np.ones(6))
    with pytest.raises(opdock.Error, match=r"take a matrix, but the shape is \(3,\)"):
        linalg.cg(opdock.tensor(np.ones(3)), np.ones(3))
    with pytest.raises(ValueError, match="square"):
        linalg.cg(a, np.ones(6))
    with pytest.raises(ValueError, match="Tensor csr"):
        linalg.spsolve(a[:5], np.ones(5))
