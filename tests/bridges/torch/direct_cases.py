"""The bridge's operators, called through torch.ops. test_torch_bridge.py runs these cases in a
process of their own, which never imports opdock."""

import concurrent.futures
import ctypes
import os
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
import torch
from numpy.testing import assert_allclose, assert_array_equal

torch.ops.load_library(Path(os.environ["OPDOCK_BUILD"]) / "host/opdock/bridges/torch.so")
call, ordered, update = torch.ops.opdock.call, torch.ops.opdock.ordered, torch.ops.opdock.update

# A plugin serves the names of its earlier versions.
RELU = "relu.relu 1.0.0 dense->dense"
DOT = "sparse.dot 1.0.0 csr,dense->dense"
ADAGRAD = "optim.adagrad 1.0.0 dense,dense,dense->dense ?lr=1 eps=0.5"


@pytest.fixture(autouse=True)
def without_the_package():
    torch.manual_seed(0)
    yield
    assert "opdock" not in sys.modules


def randn(*shape):
    return torch.randn(shape, dtype=torch.float64)


def random_matrix(rows, columns, seed=0):
    return scipy.sparse.random_array((rows, columns), density=0.3, format="csr", rng=seed)


def flatten(matrix):
    arrays = map(torch.from_numpy, (matrix.data, matrix.indptr, matrix.indices))
    return [*arrays, torch.empty((0, *matrix.shape), dtype=torch.bool)]


@pytest.mark.parametrize("seed", range(20))
def test_products_and_their_gradients_match_scipy(seed):
    rows, inner, columns = np.random.default_rng(seed).integers(0, 12, 3).tolist()
    matrix, dy = random_matrix(rows + 1, inner + 1, seed), randn(rows + 1, columns)
    x = randn(columns + 1, 2 * inner + 2).T[::2, 1:] if seed % 2 else randn(inner + 1, columns)
    (y,) = (ordered if seed % 3 else call)(DOT, [*flatten(matrix), x])
    assert y.is_contiguous()
    assert_allclose(y, matrix @ x.numpy())
    unread = randn().expand(y.shape)
    dvalues, dx = call(DOT + " +grads=1 +wanted=11", [*flatten(matrix), x, unread, dy])
    assert_allclose(dx, matrix.T @ dy.numpy())
    assert_allclose(dvalues, (dy @ x.T).numpy()[matrix.tocoo().coords])


def test_a_result_that_the_kernel_sizes():
    dense = random_matrix(6, 9).toarray()
    name = "sparse.cast_storage 1.0.0 dense->csr stype=csr"
    values, indptr, indices, carrier = call(name, [torch.from_numpy(dense)])
    assert (carrier.shape, carrier.dtype) == ((0, 6, 9), torch.bool)
    assert_array_equal(scipy.sparse.csr_array((values, indices, indptr), (6, 9)).toarray(), dense)


DTYPES = ["bool", "float16", "bfloat16", "float32", "float64", "complex64", "complex128"]
DTYPES += [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]


@pytest.mark.parametrize("dtype", DTYPES)
def test_each_dtype_keeps_its_name(dtype):
    arguments = [torch.zeros(2, dtype=getattr(torch, dtype)), torch.zeros(2, dtype=torch.int8)]
    with pytest.raises(RuntimeError, match=rf"\b{dtype}\b[^|]*\bint8"):
        call("stranger.affine 0.3.0 dense,dense->dense lambda=1", arguments)


def test_a_large_result_keeps_its_memory_for_as_long_as_a_view_lives():
    x = randn(1100, 1000)
    (y,) = call(RELU, [x])
    assert y.untyped_storage().resizable() == (torch.__version__ < "2.11")
    row, address = y[7], y.data_ptr()
    del y
    assert_array_equal(*call(RELU, [-x]), (-x).relu())
    assert_array_equal(row, x[7].relu())
    del row
    results = [call(RELU, [x])[0] for _ in range(2)]
    assert address in [y.data_ptr() for y in results] or torch.__version__ < "2.11"


def test_a_lazy_view_counts_as_its_values():
    x = randn(5)
    assert_array_equal(*call(RELU, [torch._neg_view(x)]), (-x).relu())


def test_update_writes_its_arguments_and_results():
    weight, grad, sums, multiplier = randn(4, 3), randn(4, 3), randn(4, 3).abs(), randn()
    before, scale = (weight.clone(), sums.clone()), (sums + grad**2 + 0.5).rsqrt()
    rate = torch.tensor(0.25)
    copied = call(ADAGRAD + " +copy", [weight, grad, sums, rate])
    lazy = torch._lazy_clone(weight)
    assert update(ADAGRAD, [lazy, sums, multiplier], [grad, rate]) is None
    assert_array_equal(weight, before[0])
    for results in copied, (multiplier, lazy, sums):
        assert_allclose(results[0], scale.mean())
        assert_allclose(results[1], before[0] - 0.25 * grad * scale)
        assert_allclose(results[2], before[1] + grad**2)


def test_update_refuses_unfit_memory_and_leaves_it_alone():
    x, y, rate = torch.ones(4, 3), torch.zeros(4, 3), torch.tensor(0.25)
    for written, message in [
        ([], "`written` has 0 tensors"),
        ([y, y], "`written` has 2 tensors"),
        ([y[:2]], r"must be float32\[4,3\] on cpu"),
        ([y.int()], r"must be float32\[4,3\] on cpu"),
        ([y.view(3, 4).T], "must be contiguous"),
        ([x], "overlap no other"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            update(RELU, written, [x])
    for operator in call, ordered:
        with pytest.raises(RuntimeError, match="adagrad: it updates an argument in place"):
            operator(ADAGRAD, [y, x, y.clone(), rate])
    assert not y.any()


def shrunk(size):
    tensor = torch.ones(8)[2:]
    tensor.untyped_storage().resize_(size)
    return tensor


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize(
    ("name", "make", "message"),
    [
        (RELU, lambda: [torch.eye(2).to_sparse()], r"arguments\[0\] is not a plain, strided"),
        (RELU, lambda: [torch.eye(2).to_sparse_csr()], "is not a plain, strided"),
        (RELU, lambda: [torch.ones(2, device="meta")], "neither on the CPU nor on a CUDA"),
        (RELU, lambda: [torch.ones(2).to(torch.float8_e5m2)], "a dtype that opdock lacks"),
        (RELU, lambda: [shrunk(0)], "has no memory"),
        (RELU, lambda: [shrunk(31)], "too little for its shape"),
        (RELU, lambda: [torch.ones([1] * 9)], "rank|dimensions"),
        (RELU, lambda: [torch.ones([1] * 10)], "too many dimensions"),
        (RELU, lambda: [], "calls for 1 array"),
        (RELU, lambda: [torch.ones(2)] * 2, "calls for 1 array"),
        (RELU + "\0", lambda: [torch.ones(2)], "name"),
        ("", lambda: [], "name"),
        (
            "stranger.refuse 0.3.0 dense->dense",
            lambda: [randn(2)],
            r"stranger\.refuse: .*no caf today",
        ),
        ("absent.relu 1.0.0 dense->dense", lambda: [torch.ones(2)], "absent"),
        ("relu.relu 7.0.0 dense->dense", lambda: [torch.ones(2)], r"7\.0\.0"),
        (DOT, lambda: [*flatten(random_matrix(3, 4)), randn(5, 2)], r"sparse\.dot.*3x4.*5x2"),
    ],
)
def test_bad_calls_say_why(name, make, message):
    with pytest.raises(RuntimeError, match=message):
        call(name, make())


def allocated_bytes():
    class Info(ctypes.Structure):
        _fields_ = (("counts", ctypes.c_size_t * 10),)

    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = Info
    counts = mallinfo().counts
    return counts[4] + counts[7]  # in mapped blocks, and in use in the heaps


def test_no_call_leaks():
    x, y, matrix = randn(4, 3), randn(4, 3), flatten(random_matrix(5, 4))
    wrong_word = "sparse.cast_storage 1.0.0 dense->csr:float64[9,9] stype=csr"
    failing = [
        lambda: call("no name at all " * 9, [x]),
        lambda: call(DOT, [*matrix, y.T]),
        lambda: call(RELU, [x, x.to("meta")]),
        lambda: call(wrong_word, [x]),
        lambda: call("stranger.refuse 0.3.0 dense->dense", [x]),
        lambda: update(RELU, [y, y], [x]),
        lambda: update(RELU, [y[1:]], [x]),
    ]

    def repeat(count):
        for _ in range(count):
            call(DOT, [*matrix, x]), update(RELU, [y], [x]), ordered(RELU, [x.T])
            for function in failing:
                with pytest.raises(RuntimeError):
                    function()
        return allocated_bytes()

    # Python's tables grow now and then, but a leak takes 32 bytes or more in every round.
    assert min(np.diff([repeat(100) for _ in range(5)])) < 100 * 16
    assert [tensor._use_count() for tensor in (x, *matrix)] == [1] * 5


def test_the_profiler_names_calls_and_copies():
    x = randn(4, 3)
    with torch.profiler.profile() as profile:
        call(RELU, [x.T])
        with pytest.raises(RuntimeError):
            call(RELU, [x.long()])
        call(RELU + " +grads=1 +wanted=1", [x, x, x])
    events = [event for event in profile.events() if event.name.startswith("opdock::")]
    assert [(e.name, e.cpu_parent and e.cpu_parent.name) for e in events] == [
        ("opdock::call", None),
        ("opdock::relu.relu", "opdock::call"),
        ("opdock::copy", "opdock::relu.relu"),
        ("opdock::call", None),
        ("opdock::relu.relu", "opdock::call"),
        ("opdock::call", None),
        ("opdock::relu.relu.backward", "opdock::call"),
    ]


def test_many_threads_call_at_once():
    def agrees(seed):
        matrix, x = random_matrix(30, 20, seed % 5), np.full((20, 4), float(seed))
        return np.allclose(*call(DOT, [*flatten(matrix), torch.from_numpy(x)]), matrix @ x)

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert all(pool.map(agrees, range(200)))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_calls_run_on_the_threads_of_torch_until_a_fork():
    def threads():
        (ids,) = call("stranger.threads 0.3.0 dense->dense", [torch.zeros(8).double()])
        return set(ids.tolist())

    torch.set_num_threads(1)
    assert len(threads()) == 1
    torch.set_num_threads(2)
    torch.ones(10**6).sum()
    before, used = set(map(int, os.listdir("/proc/self/task"))), threads()
    assert len(used) == 2
    assert used <= before
    if not (child := os.fork()):
        try:
            os._exit(len(threads()))
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 2
