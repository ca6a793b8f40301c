"""Entries that are not given in storage order, and the meaning of a matrix's class and format."""

import copy
import pickle

import numpy as np
import opdock
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from opdock import Graph, Tensor


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(scope="module")
def graph():
    return opdock.load("graph")


def repickled(value):
    return pickle.loads(pickle.dumps(value))


@pytest.mark.parametrize(
    "through", [lambda t: t, repickled, lambda t: t.T.T, lambda t: t.astype("f8")]
)
def test_with_values_asks_for_an_order_that_is_in_doubt(through):
    w = np.array([1.0, 2.0])
    tensor = through(Tensor.from_coo(w, [0, 0], [1, 0], (1, 2)))
    with pytest.raises(opdock.Error, match=r'order="given".*order="storage"'):
        tensor.with_values(w)
    for same in [
        tensor.with_values(tensor.values),
        tensor.with_values(w, order="given"),
        tensor.with_values(tensor.values.copy(), order="storage"),
    ]:
        assert same.to_numpy().tolist() == [[2, 1]]
    with pytest.raises(opdock.Error, match="order must be"):
        tensor.with_values(w, order="sorted")


@pytest.mark.parametrize("seed", range(20))
def test_given_order_for_any_entries(seed):
    rng = np.random.default_rng(seed)
    count = rng.integers(0, 12)
    rows, columns = rng.integers(4, size=count), rng.integers(5, size=count)
    old, new = rng.normal(size=(2, count))
    expected = np.zeros((4, 5))
    np.add.at(expected, (rows, columns), new)
    by_row = np.argsort(rows, kind="stable")
    indptr = np.searchsorted(rows[by_row], np.arange(5))
    for tensor, values in [
        (Tensor.from_coo(old, rows, columns, (4, 5)), new),
        (opdock.tensor(scipy.sparse.coo_array((old, (rows, columns)), (4, 5))), new),
        (Tensor.from_csr(old, columns[by_row], indptr, (4, 5)), new[by_row]),
        (Tensor.from_csc(old, columns[by_row], indptr, (5, 4)).T, new[by_row]),
        (Tensor.from_rows(np.ones((count, 5)), rows, (4, 5)), np.eye(5)[columns] * new[:, None]),
    ]:
        assert_allclose(tensor.with_values(values, order="given").to_numpy(), expected, atol=1e-12)


def test_a_length_settles_the_order_when_repeats_were_summed():
    tensor = Tensor.from_coo([1.0, 2.0, 4.0], [0, 0, 0], [1, 0, 1], (1, 2))
    assert tensor.with_values([10.0, 20.0, 40.0]).to_numpy().tolist() == [[20, 50]]
    assert tensor.with_values([20.0, 50.0]).to_numpy().tolist() == [[20, 50]]
    with pytest.raises(opdock.Error, match=r"shape \(3,\), like the entries that were given"):
        tensor.with_values([20.0, 50.0], order="given")


@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize("columns", [[0, 1, 2], [2, 0, 1], [1, 0, 1]])
@pytest.mark.parametrize("route", ["from_coo", "with_values", "view", "deepcopy", "pickle"])
def test_a_parameter_trains_whatever_the_order(sparse, torch, columns, route, is_compiled):
    w = torch.nn.Parameter(torch.tensor([1.0, 2.0, 3.0]))
    tensor = Tensor.from_coo(w[:] if route == "view" else w, [0, 0, 0], columns, (1, 3))
    if route == "with_values":
        tensor = tensor.astype("float64").with_values(w, order="given")
    elif route in ("deepcopy", "pickle"):
        w, tensor = (copy.deepcopy if route == "deepcopy" else repickled)((w, tensor))

    def loss(x):
        return sparse.dot(x, tensor.T).square().sum()

    if is_compiled:
        torch.compiler.reset()
        loss = torch.compile(loss, backend="aot_eager", fullgraph=True)
    x, reference = torch.tensor([1.0, 0.5, 0.25]), torch.nn.Parameter(w.detach().clone())
    optimiser = torch.optim.SGD([w, reference], lr=0.1)
    for _ in range(3):
        optimiser.zero_grad()
        (loss(x) + (reference * x[columns]).sum().square()).backward()
        optimiser.step()
    torch.testing.assert_close(w, reference)


def test_given_order_inside_a_compiled_function(sparse, torch):
    tensor = Tensor.from_coo(torch.ones(2, requires_grad=True), [0, 0], [1, 0], (1, 2))
    w, x = torch.tensor([1.0, 2.0], requires_grad=True), torch.tensor([1.0, 10.0])

    def product(w):
        return sparse.dot(tensor.with_values(w, order="given"), x) + sparse.dot(
            tensor.with_values(w * 2, order="given"), x
        )

    torch.compiler.reset()
    y = torch.compile(product, backend="aot_eager", fullgraph=True)(w)
    assert (y.item(), torch.autograd.grad(y, w)[0].tolist()) == (36, [30, 3])


@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_write_to_values_that_follow_a_parameter_is_not_lost_in_silence(
    sparse, stranger, torch, is_compiled
):
    w = torch.nn.Parameter(torch.tensor([1.0, 2.0], dtype=torch.float64))
    tensor = Tensor.from_coo(w, [0, 0], [1, 0], (1, 2))

    def use():
        return sparse.dot(tensor, w.detach())

    writes = [lambda: tensor.values.mul_(2), lambda: stranger.increment(tensor.values)]
    if is_compiled:
        torch.compiler.reset()
        use, *writes = (
            torch.compile(f, backend="aot_eager", fullgraph=True) for f in [use, *writes]
        )
    with torch.no_grad():
        with pytest.raises(opdock.Error, match="pass the parameter"):
            stranger.increment(tensor)
        for write in [
            *writes,
            lambda: tensor.values.data.neg_(),
            lambda: tensor.values.numpy().fill(0),
        ]:
            write()
            for next_use in use, tensor.to_numpy:
                if next_use is use and not is_compiled:
                    continue
                with pytest.raises(opdock.Error, match="write to the parameter instead"):
                    next_use()
            assert (tensor.values.tolist(), use().item()) == ([2, 1], 4)


def test_a_cast_that_changes_nothing_still_follows(torch):
    w = torch.nn.Parameter(torch.tensor([1.0, 2.0]))
    tensor = Tensor.from_coo(w, [0, 0], [1, 0], (1, 2)).astype("float32")
    w.data.mul_(2)
    assert tensor.to_numpy().tolist() == [[4, 2]]


def test_a_tensor_of_a_sparse_parameter_never_goes_stale(sparse, torch):
    parameter = torch.nn.Parameter(torch.tensor([[1.0, 2.0]]).to_sparse())
    tensor, x = opdock.tensor(parameter), torch.tensor([1.0, 10.0])
    sparse.dot(tensor, x).sum().backward()
    assert parameter.grad.to_dense().tolist() == [[1, 10]]
    torch.optim.SGD([parameter], lr=1).step()
    with pytest.raises(opdock.Error, match="has been updated"):
        sparse.dot(tensor, x)


def test_a_result_with_the_same_pattern_has_the_same_doubt(sparse):
    w = np.array([1.0, 2.0])
    tensor = Tensor.from_coo(w, [0, 0], [1, 0], (1, 2))
    gradient, _ = sparse.dot.vjp(tensor, w)[1](np.ones(1))
    for result in sparse.scale(tensor, np.ones(1)), sparse.scale(tensor, np.ones(1)), gradient:
        with pytest.raises(opdock.Error, match="not given in storage order"):
            result.with_values(w)
        assert result.with_values(w, order="given").to_numpy().tolist() == [[2, 1]]


@pytest.mark.filterwarnings("error:Dynamo")
def test_finding_the_given_order_breaks_a_graph_and_nothing_else(sparse, torch):
    x = torch.tensor([1.0, 10.0])
    tensor = Tensor.from_coo(x, [0, 0], [1, 0], (1, 2))
    torch.compiler.reset()
    for function in [
        lambda w: sparse.dot(tensor.with_values(w, order="given"), x),
        lambda w: sparse.dot(Tensor.from_coo(w, [0, 0], [1, 0], (1, 2)), x),
    ]:
        w = torch.tensor([3.0, 5.0], requires_grad=True)
        assert torch.compile(function, backend="aot_eager")(w) == 35


def test_edges_in_doubt(graph):
    matrix = scipy.sparse.coo_array(([10.0, 1.0], ([1, 0], [0, 0])), (2, 3))
    tensor, x = opdock.tensor(matrix), np.array([1.0, 2.0])
    multiply = graph.binary_reduce.bind(op="mul")
    for edges in matrix, Graph(matrix), Graph(tensor, order="given"):
        assert multiply(edges, x, matrix.data)[0] == 21
    assert multiply(Graph(tensor, order="storage"), x, tensor.values)[0] == 21
    for edges in tensor, Graph(tensor), repickled(Graph(tensor)):
        for call in multiply, multiply.vjp:
            with pytest.raises(opdock.Error, match="order of its edges is in doubt"):
                call(edges, x, matrix.data)


def test_edges_in_doubt_serve_calls_that_do_not_number_them(graph):
    matrix = scipy.sparse.coo_array(([10.0, 1.0], ([1, 0], [0, 0])), (3, 3))
    tensor, x = opdock.tensor(matrix), np.array([1.0, 2.0, 4.0])
    assert graph.copy_reduce(Graph(tensor), x).tolist() == [3, 0, 0]
    assert graph.binary_reduce(tensor, x, tensor.values, op="mul").tolist() == [21, 0, 0]
    with pytest.raises(opdock.Error, match="in doubt"):
        graph.binary_reduce(tensor, x, x, op="add", rhs_target="dst", reducer="none")


def test_as_many_nodes_as_edges_cast_no_doubt(graph):
    tensor, x = Tensor.from_coo(np.ones(3), [2, 0, 1], [0, 1, 1], (3, 3)), np.array([1.0, 2.0, 4.0])
    y, pullback = graph.copy_reduce.vjp(tensor, x)
    assert y.tolist() == graph.copy_reduce(tensor, x).tolist() == [4, 3, 0]
    assert pullback(x)[1].tolist() == [2, 2, 1]
    scores = np.zeros((3, 1))
    assert graph.attention(tensor, scores, scores, x[:, None, None]).ravel().tolist() == [4, 1.5, 0]
    for attributes in {"target": "edge"}, {"reducer": "none"}:
        with pytest.raises(opdock.Error, match="in doubt"):
            graph.copy_reduce(tensor, x, **attributes)
    with pytest.raises(opdock.Error, match="in doubt"):
        graph.edge_softmax(tensor, x)


@pytest.mark.parametrize("kind", ["bsr", "dia"])
def test_padding_is_no_entry(kind):
    block = scipy.sparse.kron(scipy.sparse.eye(2), [[0, 1], [1, 1]], format="bsr")
    padded = block if kind == "bsr" else scipy.sparse.dia_array(block.toarray())
    assert Graph(padded).num_edges == opdock.tensor(padded).nnz == 6


def test_truth_and_equality():
    tensor = opdock.tensor(scipy.sparse.csr_array([[0.0, 1.0], [1.0, 0.0]]))
    assert (bool(tensor[0, 0]), bool(tensor[0, 1])) == (False, True)
    assert (tensor[0, 1] == 1, tensor[0, 1] != 1, tensor[0, 0] == 0) == (True, False, True)
    assert tensor[0, 1] == tensor[1, 0]
    assert {tensor: 1}[tensor] == 1
    for ambiguous in bool, lambda t: t == 1, lambda t: t != t.T, lambda t: np.ones(2) == t:
        with pytest.raises(opdock.Error, match="ambiguous"):
            ambiguous(tensor)


@pytest.mark.filterwarnings("ignore:the matrix subclass is not")
def test_results_are_of_the_callers_class(sparse):
    rows = [[1.0, 2.0], [3.0, 4.0]]
    matrix, array = scipy.sparse.csr_matrix(rows), scipy.sparse.csr_array(rows)
    assert (sparse.transpose(matrix) * matrix).toarray().tolist() == [[10, 14], [14, 20]]
    assert (sparse.transpose(array) * array).toarray().tolist() == [[1, 6], [6, 16]]
    gradients = sparse.dot.vjp(matrix, array)[1](np.ones((2, 2)))
    assert [*map(type, gradients)] == [scipy.sparse.csr_matrix, scipy.sparse.csr_array]
    dense = matrix.todense()
    assert (sparse.transpose(dense) * dense).tolist() == [[10, 14], [14, 20]]


@pytest.mark.parametrize("requires_grad", [False, True])
def test_many_repeats_do_not_stall_a_sum(torch, requires_grad):
    values = torch.cat([torch.tensor([2.0**24]), torch.ones(1000)]).requires_grad_(requires_grad)
    ids = np.zeros(len(values), int)
    tensor = Tensor.from_coo(values, ids, ids, (1, 1))
    assert tensor.values.item() == 2**24 + 1000
    assert tensor.with_values(values.detach().numpy()).values.item() == 2**24 + 1000


def test_repeated_rows_of_no_width(sparse, torch):
    tensor = Tensor.from_rows(torch.ones(2, 0), [0, 0], (1, 0))
    assert tensor.values.shape == (1, 0)
    assert sparse.add(tensor, tensor).shape == (1, 0)
