"""Exported programs, in this process and in a new one."""

import shutil

import numpy as np
import opdock
import pytest
import scipy.sparse
from torch_kit import Function, reloaded, torch

modules = pytest.importorskip("opdock.torch")
assert_close, Dim = torch.testing.assert_close, torch.export.Dim

RUN = """
    import sys, opdock.torch, torch
    results = []
    for path, plugin, arguments in torch.load(sys.argv[1]):
        if plugin:
            opdock.load(plugin)
        try:
            results.append(torch.export.load(path).module()(*arguments))
        except opdock.Error as error:
            results.append(str(error))
    torch.save(results, sys.argv[1])
"""


def export(function, *arguments, **options):
    return torch.export.export(Function(function), arguments, **options)


@pytest.fixture
def elsewhere(script, tmp_path):
    """Runs programs in turn in one new process, and gives the result or the error of each.

    A run is a program, the file of a plugin to load before it or None, and the arguments."""

    def run(*runs):
        saved = []
        for i, (program, plugin, arguments) in enumerate(runs):
            torch.export.save(program, path := str(tmp_path / f"{i}.pt2"))
            saved.append((path, plugin and str(plugin), arguments))
        torch.save(saved, tmp_path / "io.pt")
        script(RUN, tmp_path / "io.pt")
        return torch.load(tmp_path / "io.pt")

    return run


@pytest.mark.parametrize("strict", [False, True])
def test_each_program_keeps_its_own_matrix(matrix, strict):
    def program(source):
        prepared = opdock.tensor(source)
        x, sizes = torch.ones(5, 2).double(), [({1: Dim("width")},)]
        return reloaded(export(lambda x: prepared @ x, x, dynamic_shapes=sizes, strict=strict))

    first, second, x = program(matrix), program(matrix[::-1]), torch.randn(5, 9).double()
    assert_close(first(x), torch.tensor(matrix @ x.numpy()))
    assert_close(second(x), torch.tensor(matrix[::-1] @ x.numpy()))


def test_dynamic_and_data_dependent_sizes_in_a_new_process(sparse, elsewhere):
    def function(x, ids):
        held = sparse.cast_storage(x.relu(), stype="csr")
        squared = sparse.dot(held, held, transpose_a=True)
        return squared.values * 2, sparse.scatter(x, ids, size=2 * x.shape[0]), sparse.diagonal(x)

    rows = Dim("rows")
    sizes = [({0: rows, 1: Dim("columns")}, {0: rows})]
    programs = [
        export(function, torch.randn(4, 3), torch.arange(4), dynamic_shapes=sizes, strict=strict)
        for strict in (False, True)
    ]
    x, ids = torch.randn(6, 9), torch.tensor([11, 0, 3, 3, 7, 2])
    product = x.relu().T @ x.relu()
    scattered = torch.zeros(12, 9).index_add(0, ids, x)
    found = elsewhere(*((program, None, (x, ids)) for program in programs))
    assert_close(found, [(2 * product[product > 0], scattered, x.diagonal())] * 2)


@pytest.mark.parametrize("strict", [False, True])
def test_tensors_and_graphs_as_inputs_and_results(sparse, graph, rng, strict):
    def problem(nodes, count, is_sorted=False):
        ends = rng.integers(nodes, size=(2, count))
        ends = np.unique(ends, axis=1) if is_sorted else ends
        count = ends.shape[1]
        weights = torch.randn(count)
        matrix = opdock.Tensor.from_coo(weights, *ends, (nodes, nodes))
        return matrix, opdock.Graph.from_edges(*ends, nodes), weights, torch.randn(nodes, 3)

    def function(matrix, edges, weights, x):
        sent = graph.binary_reduce(edges, x, weights[:, None], op="mul")
        return sent, sparse.transpose(matrix.with_values(weights, order="given"))

    examples = torch.export.AdditionalInputs()
    for sizes in (5, 40), (7, 60):
        examples.add(arguments := problem(*sizes))
    program = reloaded(export(function, *arguments, dynamic_shapes=examples, strict=strict))
    for arguments in problem(9, 100), problem(8, 50, is_sorted=True):
        sent, transposed = program(*arguments)
        dense = torch.tensor(arguments[0].to_numpy())
        assert_close(sent, dense.T @ arguments[3])
        assert_close(
            torch.tensor(transposed.with_values(transposed.values + 0).to_numpy()), dense.T
        )


@pytest.mark.parametrize("strict", [False, True])
def test_a_matrix_that_came_in_order_has_dynamic_sizes(sparse, strict):
    def counting(n):
        return opdock.Tensor.from_coo(torch.arange(1.0, n), range(n - 1), range(1, n), (n, n))

    examples = torch.export.AdditionalInputs()
    for n in 4, 6:
        examples.add((counting(n),))
    program = export(sparse.sum, counting(4), dynamic_shapes=examples, strict=strict)
    assert program.module()(counting(9)).item() == 36


@pytest.mark.parametrize("convert", [np.asarray, torch.tensor])
def test_a_program_that_holds_no_entries_is_saved(sparse, graph, convert):
    none = np.zeros(0, np.int64)
    matrix = opdock.Tensor.from_coo(convert(np.zeros(0, np.float32)), none, none, (3, 3))
    edges, rows = opdock.Graph.from_edges(none, none, 3), sparse.transpose(torch.ones(2, 0))

    def function(x):
        return matrix @ x, graph.copy_reduce(edges, x), torch.cat([rows, x])

    x = torch.ones(3, 2)
    assert_close(reloaded(export(function, x))(x), (0 * x, 0 * x, x))


def test_a_size_that_the_entries_of_held_matrices_bound(sparse, matrix):
    a, b = opdock.tensor(matrix), opdock.tensor(matrix[::-1])

    def function(x):
        return sparse.dot(sparse.dot(a, b, transpose_b=True), x)

    x = torch.randn(6, 2).double()
    loaded = reloaded(export(function, x, strict=True))
    assert_close(loaded(x), torch.tensor(matrix @ matrix[::-1].T @ x.numpy()))


def test_a_size_from_data_whose_bound_is_zero(sparse):
    def function(x):
        return sparse.cast_storage(x, stype="csr").values

    x = torch.ones(0, 3)
    assert reloaded(export(function, x))(x).shape == (0,)


@pytest.mark.parametrize("decomposed", [False, True])
def test_a_loaded_program_trains_and_follows_autocast(matrix, decomposed):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = modules.SparseParameter(matrix.astype(np.float32))

        def forward(self, x):
            return self.weight @ (x @ x.T)

    x = torch.ones(5, 2)
    program = torch.export.export(Model(), (x,))
    loaded = reloaded(program.run_decompositions() if decomposed else program)
    with torch.autocast("cpu"):
        loaded(x).sum().backward()
    assert [each.grad.tolist() for each in loaded.parameters()] == [[10] * matrix.nnz]


def test_updates_random_keys_and_attributes_that_are_inputs(dropout):
    adagrad = opdock.load("optim").adagrad

    def step(w, h, lr):
        return adagrad(w, torch.full((2,), 2.0), h, lr=lr), dropout(w.new_ones(99))

    program = export(step, torch.zeros(2), torch.zeros(2), torch.tensor(0.1))
    for each in program, program.run_decompositions():
        w, h, loaded = torch.zeros(2), torch.zeros(2), reloaded(each)
        multiplier, kept = loaded(w, h, torch.tensor(3.0))
        assert (w.tolist(), h.tolist(), multiplier.item()) == ([-3, -3], [4, 4], 0.5)
        assert not torch.equal(kept, loaded(w, h, torch.tensor(3.0))[1])


def test_a_program_names_no_path_and_loads_only_what_the_user_has(frozen, elsewhere):
    x = torch.tensor([[0.0, 2.0], [3.0, 0.0]]).double()
    program = export(lambda x: frozen.nonzero(x)[1], x)
    assert "plugin.nonzero 1.2.3 " in program.graph_module.code
    assert frozen.path.parent.name not in program.graph_module.code
    refusal, result = elsewhere((program, None, [x + 1]), (program, frozen.path, [x + 1]))
    assert "needs the plugin plugin 1.2.3" in refusal
    assert result.tolist() == [1, 3, 4, 1]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("sparse.sum 2.0.0 dense->dense", "2.0.0"),
        ("sparse.sum 1.99.0 dense->dense", "1.99.0"),
        ("absent.sum 1.0.0 dense->dense", "needs the plugin absent 1.0.0"),
        ("relu.so.relu 1.0.0 dense->dense", "relu.so"),
        ("./relu.relu 1.0.0 dense->dense", "name"),
        ("sparse.summ 1.0.0 dense->dense", "'sum'"),
        ("sparse.sum 1.0.0 dense=>dense", "name"),
        ("sparse.sum 1.0.0 dense->dense +local=0", "this process does not have"),
        ("sparse.sum 1.0.0 csr->dense", "4 arrays"),
        ("sparse.sum 1.0.0 dense->dense:int64", "int64"),
    ],
)
def test_a_name_that_cannot_run(name, message, examples, tmp_path, monkeypatch):
    shutil.copy(examples / "relu.so", tmp_path)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(opdock.Error, match=message):
        torch.ops.opdock.call(name, [torch.ones(2)])


def test_a_broken_pattern_in_a_saved_program():
    matrix = opdock.tensor(scipy.sparse.csr_array(np.float32([[1, 2], [0, 3]])))
    loaded = reloaded(export(lambda x: matrix @ x, torch.ones(2)))
    [indices] = [x for x in vars(loaded).values() if torch.is_tensor(x) and x.tolist() == [0, 1, 1]]
    assert loaded(torch.tensor([1.0, 10.0])).tolist() == [21, 30]
    indices[:2] = torch.tensor([1, 0])
    with pytest.raises(opdock.Error, match=r"sparse\.dot.*lhs.*indices"):
        loaded(torch.ones(2))


def test_what_a_saved_program_cannot_hold(stranger, examples, tmp_path):
    counter, x = stranger.count.bind(), torch.ones(1).double()
    with pytest.raises(opdock.Error, match="has a state"):
        export(counter, x)
    earlier = opdock.load(shutil.copy(examples / "relu.so", tmp_path))
    later = opdock.load(examples / "relu.so")
    with pytest.raises(opdock.Error, match="loaded later"):
        export(earlier.relu, x)
    assert export(later.relu, x).module()(-x) == 0
    with pytest.raises(opdock.Error, match="cannot tell the number of nodes"):
        export(lambda ends: opdock.Graph.from_edges(*ends).in_degrees(), torch.ones(2, 4).long())
