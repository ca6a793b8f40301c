"""torch.func and higher derivatives, compared with the same maths in torch's dense operators."""

import opdock
import pytest

torch = pytest.importorskip("torch")
func, assert_close = torch.func, torch.testing.assert_close

ROWS, COLUMNS = torch.tensor([2, 0, 1, 0, 2, 3]), torch.tensor([1, 2, 0, 0, 1, 2])  # One repeats.


def normal(*shape):
    return torch.randn(shape, dtype=torch.float64)


@pytest.fixture(params=["product", "attention", "division", "sparse result"])
def pair(request, sparse, graph):
    """Ours and torch's, as functions of a weight for each edge and features for each node."""
    matrix = opdock.Tensor.from_coo(torch.ones(6).double(), ROWS, COLUMNS, (4, 3))
    edges = opdock.Graph.from_edges(COLUMNS, ROWS, num_src=3, num_dst=4)

    def dense(w):
        return w.new_zeros(4, 3).index_put((ROWS, COLUMNS), w, accumulate=True)

    def softmax(w):
        return w.exp() / w.new_zeros(4).index_add(0, ROWS, w.exp())[ROWS]

    def attend(w, x):
        return graph.binary_reduce(edges, x, graph.edge_softmax(edges, w[:, None]), op="mul")

    def twice(w, x):
        transposed = sparse.transpose(matrix.with_values(w, order="given"))
        return sparse.dot(sparse.scale(transposed, x[:, 0]), x, transpose_a=True)

    torch.manual_seed(0)
    return {
        "product": (
            lambda w, x: matrix.with_values(w, order="given") @ x,
            lambda w, x: dense(w) @ x,
        ),
        "attention": (attend, lambda w, x: dense(softmax(w)) @ x),
        "division": (
            lambda w, x: graph.binary_reduce(edges, x, w.exp()[:, None], op="div"),
            lambda w, x: dense((-w).exp()) @ x,
        ),
        "sparse result": (twice, lambda w, x: (dense(w) * x[:, 0]) @ x),
    }[request.param]


def loss(function):
    return lambda *arguments: function(*arguments).sin().sum()


def penalty(function):
    def gradient(w, x):
        w, x = w.clone().requires_grad_(), x.clone().requires_grad_()
        first = torch.autograd.grad(loss(function)(w, x), (w, x), create_graph=True)
        return torch.autograd.grad(sum(each.square().sum() for each in first), (w, x))

    return gradient


BOTH = 0, 1
TRANSFORMS = {
    "grad": lambda f: func.grad(loss(f), BOTH),
    "vjp": lambda f: lambda w, x: func.vjp(f, w, x)[1](torch.ones(4, 2).double()),
    "jvp": lambda f: lambda w, x: func.jvp(f, (w, x), (w.cos(), x.cos())),
    "jacrev": lambda f: func.jacrev(f, BOTH),
    "jacfwd": lambda f: func.jacfwd(f, BOTH),
    "hessian": lambda f: func.hessian(loss(f), BOTH),
    "reverse twice": lambda f: func.jacrev(func.jacrev(loss(f), BOTH), BOTH),
    "reverse over forward": lambda f: func.jacrev(func.jacfwd(loss(f), BOTH), BOTH),
    "create_graph": penalty,
    "vmap of x": lambda f: lambda w, x: func.vmap(f, (None, 1))(w, torch.stack([x, x.cos()], 1)),
    "vmap of w": lambda f: lambda w, x: func.vmap(f, (0, None))(torch.stack([w, w.cos()]), x),
    "per-sample gradients": lambda f: (
        lambda w, x: func.vmap(func.grad(loss(f), BOTH), (None, 0))(w, torch.stack([x, -x, x * x]))
    ),
    "batched gradients": lambda f: (
        lambda w, x: torch.autograd.functional.jacobian(f, (w, x), vectorize=True)
    ),
    "batched tangents": lambda f: (
        lambda w, x: torch.autograd.functional.jacobian(
            f, (w, x), vectorize=True, strategy="forward-mode"
        )
    ),
    "hvp": lambda f: (
        lambda w, x: torch.autograd.functional.hvp(loss(f), (w, x), (w.cos(), x.cos()))
    ),
    "functionalize": func.functionalize,
}


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_transforms(pair, transform):
    w, x = normal(6), normal(3, 2)
    assert_close(*(TRANSFORMS[transform](each)(w, x) for each in pair))


@pytest.mark.parametrize("pair", ["product", "attention"], indirect=True)
@pytest.mark.parametrize("transform", ["grad", "jvp", "per-sample gradients"])
def test_compiled_transforms(compiler, pair, transform):
    w, x = normal(6), normal(3, 2)
    ours, theirs = (TRANSFORMS[transform](each) for each in pair)
    assert_close(compiler(ours)(w, x), theirs(w, x))


@pytest.mark.parametrize("pair", ["product", "sparse result"], indirect=True)
@pytest.mark.parametrize("outer", [func.jacfwd, func.jacrev])
def test_a_linear_operator_has_every_order(pair, outer):
    w, x = normal(6), normal(3, 2)
    third = [outer(func.jacfwd(func.jacfwd(loss(f), 1), 0), 1)(w, x) for f in pair]
    assert_close(*third)


@pytest.mark.parametrize("pair", ["attention"], indirect=True)
def test_an_order_that_is_not_offered_is_never_zero(pair, sparse):
    w, x = normal(6), normal(3, 2)
    for function, message in [
        (func.jacrev(func.hessian(loss(pair[0]))), "no third derivative"),
        (func.jacfwd(func.jacfwd(loss(pair[0]))), "no forward-mode derivative"),
        (func.jacfwd(lambda w, x: sparse.norm(w)), "no forward-mode derivative"),
        (func.jacrev(func.grad(lambda w, x: sparse.norm(w))), "no second derivative"),
    ]:
        with pytest.raises(opdock.Error, match=message):
            function(w, x)


def test_vmap_makes_one_call_where_the_rule_has_a_batch(sparse, matrix):
    prepared, xs = opdock.tensor(matrix), normal(7, 5, 3)
    with torch.profiler.profile() as profile:
        got = func.vmap(lambda x: prepared @ x)(xs)
    assert_close(got, torch.tensor(matrix.toarray()) @ xs)
    assert [each.name for each in profile.events()].count("opdock::sparse.dot") == 1


def test_vmap_of_attributes_and_updates():
    step = opdock.load("optim").sgd_momentum
    w, m, rates = torch.zeros(3, 2), torch.zeros(3, 2), torch.tensor([1.0, 2.0, 3.0])

    def update(w, m, lr):
        step(w, torch.ones(2), m, lr=lr)
        return w

    func.vmap(update)(w, m, rates)
    assert_close(w, -rates[:, None].expand(3, 2))
    with pytest.raises(opdock.Error, match="must batch every tensor that it writes"):
        func.vmap(update, (None, 0, 0))(w[0], m, rates)
    with pytest.raises(opdock.Error, match="no forward-mode derivative"):
        func.jvp(lambda w: update(w.clone(), w * 0, 1.0), (w[0],), (w[0],))


def test_vmap_of_an_update_that_has_a_result():
    step = opdock.load("optim").adagrad
    w, h, grads = torch.zeros(2, 3), torch.zeros(2, 3), torch.tensor([[2.0] * 3, [4.0] * 3])
    multipliers = func.vmap(lambda *inputs: step(*inputs, lr=1))(w, grads, h)
    assert_close((multipliers, w, h), (torch.tensor([0.5, 0.25]), -torch.ones(2, 3), grads**2))


def test_the_derivative_of_an_attribute_is_never_zero(sparse):
    def scaled(alpha):
        return sparse.add(torch.ones(2), alpha * torch.ones(2), alpha=alpha).sum()

    def update(lr):
        opdock.load("optim").sgd_momentum(w := torch.ones(1), torch.ones(1), torch.zeros(1), lr=lr)
        return w.sum()

    mapped = func.grad(lambda alpha: func.vmap(scaled)(alpha[None]).sum())
    for function in func.jacfwd(scaled), func.jacrev(scaled), mapped, func.grad(update):
        with pytest.raises(opdock.Error, match="an attribute gets no gradient"):
            function(torch.tensor(2.0))


def test_attention_is_random_only_with_dropout():
    graph, x = opdock.Graph.from_edges(ROWS, COLUMNS, 4), normal(3, 4, 8)

    def attend(x, dropout=0.0):
        return opdock.load("graph").attention(graph, x, x, x[..., None], dropout=dropout)

    state = torch.get_rng_state()
    assert_close(func.vmap(attend)(x), torch.stack([attend(each) for each in x]))
    attend(x[0].clone().requires_grad_()).sum().backward()
    assert torch.equal(torch.get_rng_state(), state)
    with pytest.raises(RuntimeError, match="randomness"):
        func.vmap(attend)(x, dropout=0.5)
    assert not torch.equal(attend(x[0], 0.5), attend(x[0], 0.5))

    opdock.set_seed(1)
    first = attend(x[0].numpy(), 0.5)
    opdock.set_seed(1)
    attend(x[0].numpy())
    assert (attend(x[0].numpy(), 0.5) == first).all()


def test_vmap_follows_its_randomness(dropout):
    x = torch.ones(2, 200)
    assert torch.equal(*func.vmap(dropout, randomness="same")(x))
    assert not torch.equal(*func.vmap(dropout, randomness="different")(x))
    with pytest.raises(RuntimeError, match="randomness"):
        func.vmap(dropout)(x)


def test_vmap_of_patterns_that_depend_on_the_item(sparse):
    def through(x):
        return sparse.cast_storage(x, stype="csr") @ torch.tensor([1.0, 10.0])

    xs = torch.tensor([[[1.0, 0], [0, 2]], [[0, 3], [4, 0]]])
    assert func.vmap(through)(xs).tolist() == [[1, 20], [30, 4]]
    with pytest.raises(opdock.Error, match="nnz differs"):
        func.vmap(through)(xs.cumsum(0))


def test_tensors_and_graphs_can_be_built_inside_a_transform(graph):
    def ours(w, x):
        edges = opdock.Graph.from_edges(COLUMNS + 0, ROWS + 0, num_src=3, num_dst=4)
        matrix = opdock.Tensor.from_coo(w * 2, ROWS + 0, COLUMNS + 0, (4, 3))
        return matrix @ x + graph.copy_reduce(edges, x)

    def theirs(w, x):
        return w.new_zeros(4, 3).index_put((ROWS, COLUMNS), 2 * w + 1, accumulate=True) @ x

    w, x = normal(6), normal(3, 2)
    assert_close(*(func.grad(loss(each), BOTH)(w, x) for each in (ours, theirs)))


def test_a_sparse_gradient_is_never_made_dense(sparse, matrix):
    with pytest.raises(opdock.Error, match="sparse gradient"):
        func.grad(lambda x: sparse.dot(matrix, x, sparse_grad="rhs").sum())(normal(5, 2))
