"""torch.compile(fullgraph=True), compared with eager mode."""

import shutil

import numpy as np
import opdock
import pytest
import scipy.sparse

torch = pytest.importorskip("torch")
assert_close = torch.testing.assert_close


def problem(rows, columns, width):
    matrix = scipy.sparse.random(rows, columns, 0.5, format="csr", random_state=rows)
    values = torch.tensor(matrix.data, requires_grad=True)
    x = torch.randn(columns, width, dtype=torch.float64, requires_grad=True)
    return opdock.tensor(matrix), values, x


def assert_same(compiled, function, *arguments):
    leaves = [each for each in arguments if torch.is_tensor(each) and each.requires_grad]
    got, expected = compiled(*arguments), function(*arguments)
    assert_close(got, expected)
    assert_close(*(torch.autograd.grad(y.square().sum(), leaves) for y in (got, expected)))


@pytest.mark.parametrize(("dynamic", "graphs"), [(True, 1), (None, 2)])
def test_changing_sizes(compiler, sparse, relu, dynamic, graphs):
    def layer(matrix, values, x):
        matrix = matrix.with_values(values.tanh())
        hidden = relu(sparse.dot(matrix, x))
        return sparse.dot(matrix, hidden, transpose_a=True) + x * sparse.dot(matrix.T, hidden)

    compiled = compiler(layer, dynamic=dynamic)
    for sizes in [(4, 5, 3), (7, 6, 2), (9, 11, 8), (12, 4, 5)]:
        assert_same(compiled, layer, *problem(*sizes))
    assert compiler.graphs == graphs


def test_casts(compiler, sparse):
    def products(matrix, values, x):
        matrix = matrix.with_values(values.float()).astype(torch.float64)
        return sparse.dot(sparse.dot(matrix, x).T, matrix)

    compiled = compiler(products, dynamic=True)
    for sizes in [(4, 5, 3), (7, 6, 2)]:
        assert_same(compiled, products, *problem(*sizes))
    assert compiler.graphs == 1


@pytest.mark.parametrize("dtype", [torch.float32, np.float32, "float32"])
def test_casting_values_that_are_numpys(compiler, sparse, dtype):
    def product(matrix, x):
        return sparse.dot(matrix.astype(dtype), x.float())

    matrix, _, x = problem(4, 5, 3)
    assert_same(compiler(product), product, matrix, x)


@pytest.mark.filterwarnings("error:Dynamo")
def test_a_call_from_a_frame_that_dynamo_skips(compiler, relu):
    skipped = torch.compiler.disable(lambda x: relu(x) + relu(x), recursive=False)
    x = torch.tensor([-1.0, 2.0], requires_grad=True)
    torch.compile(lambda x: skipped(3 * x).sum(), backend="eager")(x).backward()
    assert x.grad.tolist() == [0, 6]


@pytest.mark.filterwarnings("error:Dynamo")
def test_between_graphs_dynamo_compiles_nothing_of_opdock(compiler, sparse):
    def total(x):
        return sparse.cast_storage(x, stype="csr").values.sum()

    skipped = torch.compiler.disable(total, recursive=False)
    x = torch.tensor([[0.0, 2.0], [3.0, 0.0]], requires_grad=True)
    assert total(x) == 5
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    assert torch.compile(lambda x: skipped(x), backend=backend)(x) == 5
    assert not graphs


def test_sparse_results(compiler, sparse):
    def through(matrix, values, x):
        return sparse.dot(sparse.transpose(matrix.with_values(values)), x, transpose_a=True)

    compiled = compiler(through, dynamic=True)
    returned = compiler(lambda x: sparse.cast_storage(x.relu(), stype="csc"), dynamic=True)
    for sizes in [(4, 5, 3), (7, 6, 2)]:
        matrix, values, x = problem(*sizes)
        assert_same(compiled, through, matrix, values, x)
        assert_close(returned(x) @ torch.eye(sizes[2]).double(), x.relu())
    assert compiler.graphs == 2


def test_slicing(compiler, sparse):
    def sliced(matrix, values, x, ids):
        return sparse.dot(matrix.with_values(values)[ids][:, 1:3], x[:2])

    compiled = compiler(sliced)
    for count, sizes in enumerate([(4, 5, 3), (7, 6, 2), (9, 11, 8)]):
        assert_same(compiled, sliced, *problem(*sizes), torch.tensor([3, 0, 3, 1][: count + 2]))
    assert compiler.graphs == 2


def test_graphs_of_changing_sizes(compiler, rng):
    plugin = opdock.load("graph")

    def layer(graph, x, scores):
        weights = plugin.edge_softmax(graph, scores)
        return plugin.binary_reduce(graph, x, weights, op="mul") + plugin.copy_reduce(graph, x)

    compiled = compiler(layer, dynamic=True)
    for nodes, edges in [(5, 12), (8, 7), (6, 30)]:
        graph = opdock.Graph.from_edges(*rng.integers(nodes, size=(2, edges)), num_nodes=nodes)
        x, scores = (torch.randn(shape, requires_grad=True) for shape in [(nodes, 3), (edges,)])
        assert_same(compiled, layer, graph, x, scores)
    assert compiler.graphs == 1


@pytest.mark.skipif(not hasattr(torch.library, "EffectType"), reason="torch cannot order calls")
def test_results_state_mutation_and_text_attributes(compiler, stranger):
    counter = stranger.count.bind()

    def function(x, steps):
        stranger.increment(steps)
        square, cube = stranger.powers(x)
        return stranger.total(square, cube, x, num_args=3), counter(steps)

    compiled, steps = compiler(function), torch.zeros(1).double()
    x = torch.randn(3, dtype=torch.float64, requires_grad=True)
    for step in [1, 2]:
        y, calls = compiled(x, steps)
        assert (steps.item(), calls.item()) == (step, step)
        assert_close(y, x**2 + x**3 + x)
        assert_close(torch.autograd.grad(y.sum(), x)[0], 2 * x + 3 * x**2 + 1)


def test_inference_that_needs_known_sizes_compiles_for_each(compiler, stranger):
    compiled = compiler(lambda x: stranger.total(x, x, num_args=2), dynamic=True)
    for size in [2, 3, 2]:
        assert compiled(torch.ones(size).double()).tolist() == [2] * size
    assert compiler.graphs == 2


def test_a_list_attribute_that_changes(compiler, stranger):
    compiled = compiler(lambda x, k: stranger.affine(in_=x, lambda_=k / 2, shifts=[k]))
    for k in [2, 3, 4]:
        assert compiled(torch.ones(1).double(), k).item() == 1.5 * k


def test_twenty_learning_rates_compile_twice(compiler):
    adam = opdock.load("optim").adam

    def step(state, grad, lr):
        adam(state[0], grad, *state[1:], lr=lr)

    compiled = compiler(step)
    states = [[*torch.zeros(3, 4).double().unbind(), torch.zeros(1).long()] for _ in range(2)]
    states = [[each.clone() for each in state] for state in states]
    for k in range(20):
        grad = torch.randn(4).double()
        compiled(states[0], grad, 0.1 * 0.9**k)
        step(states[1], grad, 0.1 * 0.9**k)
    assert_close(*states, rtol=0, atol=0)
    assert compiler.graphs == 2


def test_an_int_attribute_is_a_size_unless_it_chooses_the_form(compiler, sparse):
    def head(x, end, dim):
        return sparse.range_select(x, dim=dim, end=end).sum(1 - dim).cumsum(0)

    compiled, x = compiler(head), torch.randn(30, 40)
    for end in range(2, 22):
        assert_close(compiled(x, end, 0), x[:end].sum(1).cumsum(0))
    assert compiler.graphs == 2
    for end, dim in (35, 1), (3, 0), (0, 1), (1, 1):
        assert_close(compiled(x, end, dim), x.narrow(dim, 0, end).sum(1 - dim).cumsum(0))


def test_twenty_graphs_compile_twice(compiler, graph, rng):
    def layer(edges, matrix, x):
        return graph.copy_reduce(edges, matrix @ x, reducer="mean") + (x.T @ matrix).T

    compiled = compiler(layer)
    for k in range(20):
        ends = rng.integers(5 + k, size=(2, 30 + 7 * k))
        ends = ends[:, np.lexsort(ends)] if k % 3 else ends  # Sorted edges need no ids.
        matrix, _, x = problem(5 + k, 5 + k, 3)
        assert_same(compiled, layer, opdock.Graph.from_edges(*ends, 5 + k), matrix, x)
    assert compiler.graphs == 2


def test_the_order_of_a_product_on_the_first_call_of_a_process(script):
    source = """
        import opdock, scipy.sparse, torch
        matrix = opdock.tensor(scipy.sparse.csr_array([[1.0, 0.0], [2.0, 3.0]]))
        both = lambda x: (matrix @ x, x @ matrix, matrix.T @ x, torch.matmul(x, matrix.T))
        with torch.inference_mode():
            x = torch.tensor([1.0, 10.0]).double()
            print(*torch.cat(torch.compile(both, fullgraph=True, backend="eager")(x)).tolist())
    """
    assert [*map(float, script(source).split())] == [1, 32, 21, 30, 21, 30, 1, 32]


def test_a_result_keeps_the_given_order_of_its_pattern(compiler, sparse):
    unsorted = opdock.Tensor.from_coo(torch.ones(2), [0, 0], [1, 0], (1, 2))
    clipped = compiler(lambda matrix: sparse.clip(matrix, max=0.5))(unsorted)
    assert clipped.with_values(torch.tensor([1.0, 2.0]), order="given").values.tolist() == [2, 1]


def test_a_graph_keeps_the_build_that_it_was_traced_with(compiler, examples, tmp_path):
    path = shutil.copy(examples / "relu.so", tmp_path)
    compiled, x = compiler(opdock.load(path).relu), torch.tensor([-1.0, 2.0])
    compiled(x)
    shutil.copy(examples / "dropout.so", path)
    opdock.load(path)
    assert compiled(x).tolist() == [0, 2]


def test_random_keys(compiler, dropout):
    compiled, x = compiler(lambda x: (dropout(x), dropout(x))), torch.ones(200, requires_grad=True)
    first, second = compiled(x)
    assert not torch.equal(first, second)
    assert not torch.equal(first, compiled(x)[0])
    assert_close(torch.autograd.grad(first.sum(), x)[0], first)


def test_errors(compiler, sparse):
    matrix, _, x = problem(4, 5, 3)
    with pytest.raises(Exception, match=r"sparse\.dot: .*4x5"):
        compiler(lambda: sparse.dot(matrix, x[:2]))()
    with pytest.raises(Exception, match="without sparse_grad"):
        compiler(lambda: sparse.dot(matrix, x, sparse_grad="rhs"))()


@pytest.mark.filterwarnings("error:Dynamo")
def test_what_no_graph_can_hold_runs_eagerly_between_graphs(compiler, sparse):
    matrix, _, x = problem(4, 5, 3)
    plain, held_by_torch = matrix.to_scipy(), matrix.to_torch()
    for product in [
        lambda x: sparse.dot(plain, x),
        lambda x: sparse.dot(held_by_torch, x),
        lambda x: sparse.dot(matrix, x, sparse_grad="rhs"),
    ]:

        def step(x, product=product):
            return torch.autograd.grad(product(x).sin().sum(), x)[0]

        assert_close(torch.compile(step, backend="eager")(x), step(x))


def test_inductor_on_the_first_call_of_a_process(script):
    source = """
        import opdock, scipy.sparse, torch
        sparse = opdock.load("sparse")
        matrix = opdock.tensor(scipy.sparse.csr_array([[1.0, 0.0], [2.0, 3.0]]))
        twice = lambda x: sparse.dot(matrix, sparse.dot(matrix, x))
        compiled = torch.compile(twice, fullgraph=True, dynamic=True)
        for width in [3, 4]:
            x = torch.ones(2, width, dtype=torch.float64, requires_grad=True)
            y = compiled(x)
            y.sum().backward()
            print(*y[:, 0].tolist(), *x.grad[:, 0].tolist())
    """
    assert np.array_equal(np.array(script(source).split(), float), [1, 17, 9, 9] * 2)
