"""Operators on torch tensors, in eager mode."""

import copy
import weakref

import numpy as np
import opdock
import pytest
import scipy.sparse

torch = pytest.importorskip("torch")
assert_close = torch.testing.assert_close


def randn(*shape, grad=False):
    return torch.randn(shape, dtype=torch.float64, requires_grad=grad)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def dense(matrix):
    return torch.from_numpy(matrix.toarray())


class Subclass(torch.Tensor):
    pass


LAYOUTS = {
    "compact": lambda x: x,
    "transposed": lambda x: x.T,
    "offset and strided": lambda x: x[1::2, 1:],
    "broadcast": lambda x: x[0].expand(3, 6),
    "rank 0": lambda x: x[0, 0],
    "empty": lambda x: x[:0],
    "lazily negated": lambda x: torch.complex(x, x).conj().imag,
    "parameter": lambda x: torch.nn.Parameter(x, requires_grad=False),
    "subclass": lambda x: x.as_subclass(Subclass),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout(relu, layout):
    x = LAYOUTS[layout](randn(4, 6))
    for _ in range(2):
        assert torch.equal(relu(x), torch.relu(x))


def test_one_torch_input_makes_torch_results(sparse, matrix, dense):
    x = randn(5, 2)
    held = opdock.tensor(matrix).with_values(torch.from_numpy(matrix.data))
    for _ in range(2):
        for lhs, rhs in [(matrix, x), (opdock.tensor(matrix), x), (held, x.numpy())]:
            assert_close(sparse.dot(lhs, rhs), dense @ x)
        assert_close(sparse.transpose(held).to_torch().to_dense(), dense.T)


def test_other_dtypes_move(sparse, dense):
    for x in [dense.bfloat16(), dense > 0, (1j * dense).conj()]:
        for _ in range(2):
            assert torch.equal(sparse.cast_storage(x, stype="csr").to_torch().to_dense(), x)


def test_bad_tensors(sparse, relu, matrix):
    with pytest.raises(opdock.Error, match=r"sparse\.dot: .*cast rhs to float64"):
        sparse.dot(matrix, torch.ones(5))
    freed = torch.ones(4)
    freed.untyped_storage().resize_(0)
    blocks = torch.ones(2, 2).to_sparse_bsr(1)
    for x in [freed, blocks, torch.ones(2).to(torch.float8_e5m2)]:
        relu(torch.ones(1))
        with pytest.raises(opdock.Error, match=r"^relu\.relu: x: "):
            relu(x)


def test_values_whose_memory_moves(matrix):
    values = torch.tensor(matrix.data)
    prepared = opdock.tensor(matrix).with_values(values)
    expected = prepared @ np.ones(5)
    values.resize_(10**6).resize_(matrix.nnz)
    values.share_memory_()
    assert_close(prepared @ np.ones(5), expected)


@pytest.mark.parametrize("layout", ["sparse_coo", "sparse_csr", "sparse_csc"])
def test_gradient_of_a_torch_sparse_matrix(sparse, dense, layout):
    source, x = dense.to_sparse(layout=getattr(torch, layout)).requires_grad_(), randn(5, 2)
    (gradient,) = torch.autograd.grad(sparse.dot(source, x).sum(), source)
    assert_close(gradient.to_dense(), x.sum(1) * (dense != 0))
    assert opdock.tensor(source).to_torch().layout == (
        torch.sparse_csc if layout == "sparse_csc" else torch.sparse_csr
    )


def test_gradients_reach_unsorted_and_repeated_entries():
    ids, other, indptr = torch.tensor([2, 0, 2, 1, 0]), torch.tensor([1, 1, 1, 0, 2]), [0, 3, 3, 5]
    makers = [
        lambda v: opdock.Tensor.from_coo(v, ids, other, (3, 3)),
        lambda v: opdock.Tensor.from_csr(v, ids, indptr, (3, 3)),
        lambda v: opdock.Tensor.from_csc(v, ids, indptr, (3, 3)),
        lambda v: opdock.Tensor.from_rows(v[:, None], ids, (3, 1)),
        lambda v: opdock.tensor(torch.sparse_coo_tensor(torch.stack([ids, other]), v, (3, 3))),
    ]
    values = randn(5, grad=True)
    for make in makers:
        assert_close(make(values).values, make(values.detach()).values)
        assert torch.autograd.gradcheck(lambda v, make=make: make(v).values, values)


@pytest.mark.parametrize("count", [0, 1, 5, 60])
def test_values_with_a_gradient_are_summed_as_those_without(rng, count):
    rows, columns = rng.integers(1, 6, (2, count))
    for order in [slice(None), np.lexsort([columns, rows])]:
        values = randn(2 * count, grad=True)[::2]  # strided, so that sorted ones are copied too
        made = [
            opdock.Tensor.from_coo(each, rows[order], columns[order], (7, 6)).values
            for each in (values, values.detach())
        ]
        assert_close(*made)


def test_astype_takes_either_frameworks_dtypes(matrix):
    held = opdock.tensor(matrix).with_values(randn(matrix.nnz, grad=True))
    for dtype in [torch.float32, np.float32, np.dtype("float32"), "float32", "f4"]:
        assert opdock.tensor(matrix).astype(dtype).dtype == np.float32
        assert held.astype(dtype).dtype == torch.float32
        assert held.astype(dtype).values.requires_grad
    for tensor in [held, opdock.tensor(matrix)]:
        names = [str(tensor.astype(name).dtype).removeprefix("torch.") for name in ["float", "int"]]
        assert names == ["float64", "int64"]
        for dtype in ["float33", "f4,,", 7, object, np.longdouble, (np.float32, -1)]:
            with pytest.raises(opdock.Error, match=r"cannot cast to .*; the dtypes are bool, int8"):
                tensor.astype(dtype)
    assert held.astype("bfloat16").dtype == torch.bfloat16
    assert opdock.tensor(matrix).astype(torch.bfloat16).dtype.name == "bfloat16"


def test_torch_multiplies_by_a_tensor_and_refuses_the_rest(matrix, dense):
    prepared, x = opdock.tensor(matrix), randn(2, 6)
    assert_close(x @ prepared, x @ dense)
    assert_close(prepared.T @ x.T, dense.T @ x.T)
    assert_close(
        prepared[torch.tensor([3, 1], dtype=torch.int16)] @ x.T[:5], dense[[3, 1]] @ x.T[:5]
    )
    with pytest.raises(TypeError):
        torch.relu(prepared)


def test_slices_have_gradients(matrix):
    def slices(values):
        tensor = opdock.tensor(matrix).with_values(values)
        mask = torch.tensor([True, False, True, False, True])
        parts = tensor[torch.tensor([3, 0, 3])], tensor[:, 1:3], tensor[::2, mask], tensor[1]
        return tuple(part.values for part in parts)

    assert torch.autograd.gradcheck(slices, randn(matrix.nnz, grad=True))


def test_to_torch_keeps_the_gradient(matrix, dense):
    for source in [matrix, matrix.tocsc()]:
        values = torch.tensor(source.data, requires_grad=True)
        exported = opdock.tensor(source).with_values(values).to_torch()
        assert_close(exported.to_dense(), dense)
        exported.to_dense().square().sum().backward()
        assert_close(values.grad, 2 * values)


def test_the_backward_of_a_large_product_stays_sparse(sparse, rng):
    size = 10**6  # dense, the gradient would take 8 TB
    rows, columns = rng.choice(size, (2, 10), replace=False)
    values = randn(10, grad=True)
    (
        opdock.Tensor.from_coo(values, rows, columns, (size, size)) @ torch.ones(size).double()
    ).sum().backward()
    assert_close(values.grad, torch.ones(10).double())


def test_row_sparse_gradient(sparse, matrix, dense):
    table = torch.nn.Parameter(randn(5, 2))
    for _ in range(2):
        sparse.dot(matrix, table, sparse_grad="rhs").sum().backward()
    assert (table.grad.layout, table.grad.sparse_dim()) == (torch.sparse_coo, 1)
    expected = 2 * dense.T @ torch.ones(6, 2).double()
    assert_close(table.grad.to_dense(), expected)
    assert opdock.tensor(table.grad).indices.tolist() == [0, 1, 2, 4]
    assert_close(sparse.cast_storage(table.grad, stype="dense"), expected)
    torch.optim.SparseAdam([table]).step()


def test_a_matrix_may_change_before_backward(sparse, matrix, dense):
    x = randn(5, grad=True)
    y = sparse.dot(matrix, x)
    matrix.indices[:] = 10**9
    matrix.data[:] = 0
    y.sum().backward()
    assert_close(x.grad, dense.sum(0))


def test_plain_inputs_are_recorded_as_normalised_ones_are(sparse, relu, matrix, dense, monkeypatch):
    prepared, constant = opdock.tensor(matrix), np.ones((6, 2))
    edges, plugin = opdock.Graph(matrix), opdock.load("graph")

    def gradients():
        values = torch.tensor(matrix.data, requires_grad=True)
        x = torch.nn.Parameter(torch.arange(-4.0, 6.0).double().reshape(5, 2))
        held = prepared.with_values(values)
        parts = [
            relu(sparse.dot(held, x)),
            sparse.dot(sparse.transpose(held), constant),  # a sparse result, and NumPy's memory
            sparse.dot(prepared, x, sparse_grad="rhs"),
            plugin.copy_reduce(edges, values, target="edge", reducer="max"),  # a saved output
        ]
        return [
            gradient.to_dense()
            for part in parts
            for gradient in torch.autograd.grad(part.square().sum(), [values, x], allow_unused=True)
            if gradient is not None
        ]

    expected = gradients()
    assert_close(
        expected[1], 2 * dense.T @ (dense @ torch.arange(-4.0, 6).double().view(5, 2)).relu()
    )
    monkeypatch.setattr(opdock.Operator, "_call_normalised", None)
    assert_close(gradients(), expected)


def test_a_recorded_call_keeps_only_what_backward_reads(sparse, matrix):
    x = randn(5, 2, grad=True)
    for _ in range(2):
        y = sparse.dot(opdock.tensor(matrix), x)
        loss, memory = y.sum(), weakref.ref(y)
        del y
        assert memory() is None
        loss.backward()


def test_no_grad(relu):
    x = randn(3, grad=True)
    for _ in range(2):
        for mode in [torch.no_grad, torch.inference_mode]:
            with mode():
                assert not relu(x).requires_grad
        assert relu(x).requires_grad


def test_several_results_and_inputs(stranger):
    x = randn(3, grad=True)
    assert torch.autograd.gradcheck(stranger.powers, x)
    assert torch.autograd.gradcheck(lambda x: stranger.powers(x)[1], x)
    assert torch.autograd.gradcheck(lambda x: stranger.total(x, np.ones(3), x * x, num_args=3), x)


def test_in_place_on_a_result(stranger):
    x = randn(3, grad=True)
    square, cube = stranger.powers(x)
    cube.mul_(2).sum().backward(retain_graph=True)
    assert_close(x.grad, 6 * x**2)
    square.mul_(2)  # this one backward reads
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        cube.sum().backward()


def test_writes_bump_the_version(stranger, relu):
    stranger.increment(np.ones(1))  # With the binding known, these calls must still reach torch.
    for write in [stranger.increment, lambda x: relu(randn(3), out=x)]:
        x = randn(3, grad=True)
        loss = (x * x).sum()
        with pytest.raises(opdock.Error, match="no_grad"):
            write(x)
        with torch.no_grad():
            write(x)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()
    with pytest.raises(opdock.Error, match="out="):
        relu(randn(3, grad=True), out=randn(3))


def test_a_second_derivative_raises(stranger):
    x = randn(3, grad=True)
    (gradient,) = torch.autograd.grad(stranger.powers(x)[0].sum(), x, create_graph=True)
    assert_close(gradient, 2 * x)
    with pytest.raises(opdock.Error, match=r"stranger\.powers: has no second derivative"):
        torch.autograd.grad(x.sum() + gradient.sum(), x)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_replays_the_random_key(dropout, reentrant):
    from torch.utils.checkpoint import checkpoint

    x = torch.ones(200, requires_grad=True)
    y = checkpoint(lambda x: dropout(x).square(), x, use_reentrant=reentrant)
    y.sum().backward()
    assert 0 < y.count_nonzero() < 200
    assert_close(x.grad, 2 * y)


def test_torch_seeds_random_operators(dropout):
    draws = []
    for seed in [1, 1, 2]:
        torch.manual_seed(seed)
        draws.append(dropout(torch.ones(200)).tolist())
    assert draws[0] == draws[1] != draws[2]


def test_vjp_on_torch_tensors(relu):
    y, pullback = relu.vjp(torch.tensor([-1.0, 2.0], requires_grad=True))
    assert not y.requires_grad
    assert pullback(torch.ones(2))[0].tolist() == [0, 1]


def test_graph_gives_what_it_was_built_from():
    graph = opdock.Graph.from_edges(torch.tensor([1, 0]), torch.tensor([1, 1]))
    for each in [
        graph,
        copy.deepcopy(graph),
        opdock.Graph(torch.tensor([[0, 1], [0, 1]]).to_sparse()),
    ]:
        assert torch.equal(each.in_degrees(), torch.tensor([0, 2]))
    assert type(opdock.Graph(scipy.sparse.eye(2)).in_degrees()) is np.ndarray


@pytest.mark.skipif(torch.__version__ < "2.10", reason="torch exports no parallel loop")
def test_calls_run_on_the_threads_of_torch_until_a_fork(script, stranger):
    source = """
        import os, sys, torch, opdock
        threads = opdock.load(sys.argv[1]).threads
        torch.set_num_threads(2), opdock.set_num_threads(2)
        torch.ones(10**6).sum()
        before = set(map(int, os.listdir("/proc/self/task")))
        x = torch.zeros(8).double()
        used = set(threads(x).tolist())
        print(len(used), used <= before, flush=True)
        if os.fork():
            sys.exit(os.wait()[1])
        print(len(set(threads(x).tolist())))
    """
    assert script(source, stranger.path) == "2 True\n2\n"
