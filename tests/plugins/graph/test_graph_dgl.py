"""Real DGL, if installed: what agrees, and each difference that docs/use/graph.md lists."""

import itertools

import numpy as np
import pytest
from graph_reference import OPS, TARGETS, Edges, draw_edges

dgl = pytest.importorskip("dgl")
torch = pytest.importorskip("torch")
LETTERS = dict(zip(TARGETS, "uve", strict=True))


def their_graph(edges):
    counts = dict(zip("uv", edges.shape, strict=True))
    return dgl.heterograph({("u", "e", "v"): (edges.src, edges.dst)}, counts)


def run(function, graph, *arrays, weights=None):
    """The output and the gradients, as arrays."""
    leaves = [torch.tensor(each, dtype=torch.float64, requires_grad=True) for each in arrays]
    out = function(graph, *leaves)
    weights = torch.linspace(1, 2, out.numel()).view_as(out) if weights is None else weights
    return [
        each.detach().numpy() for each in (out, *torch.autograd.grad((out * weights).sum(), leaves))
    ]


def assert_agree(edges, ours, theirs, *arrays):
    found, expected = run(ours, edges.graph(), *arrays), run(theirs, their_graph(edges), *arrays)
    for a, b in zip(found, expected, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-9, atol=1e-12)


def without_empty_nodes(edges):
    nodes, dst = np.unique(edges.dst, return_inverse=True)
    return Edges(edges.src, dst, (edges.shape[0], len(nodes)))


@pytest.mark.parametrize("kind", ["directed", "bipartite", "parallel"])
def test_every_builtin_agrees(plugin, rng, kind):
    edges = without_empty_nodes(draw_edges(rng, kind))

    def values(target, *shape):
        return rng.uniform(0.5, 2, (edges.count(target), *shape))

    for op, (left, right) in itertools.product(OPS, itertools.permutations(TARGETS, 2)):
        ours = plugin.binary_reduce.bind(op=op, reducer="none", lhs_target=left, rhs_target=right)
        theirs = getattr(dgl.ops, f"{LETTERS[left]}_{op}_{LETTERS[right]}")
        assert_agree(edges, ours, theirs, values(left, 2, 1, 4), values(right, 1, 3, 4))
    for reducer in ("sum", "mean", "max", "min"):
        for op in OPS[:4]:
            theirs = getattr(dgl.ops, f"u_{op}_e_{reducer}")
            ours = plugin.binary_reduce.bind(op=op, reducer=reducer)
            assert_agree(edges, ours, theirs, values("src", 2, 4), values("edge", 2, 1))
        for target in ("src", "edge"):
            theirs = getattr(dgl.ops, f"copy_{LETTERS[target]}_{reducer}")
            ours = plugin.copy_reduce.bind(reducer=reducer, target=target)
            assert_agree(edges, ours, theirs, values(target, 16))
    for end in ("src", "dst"):
        ours = plugin.edge_softmax.bind(norm_by=end)
        assert_agree(
            edges,
            ours,
            lambda g, x, end=end: dgl.ops.edge_softmax(g, x, norm_by=end),
            values("edge", 3),
        )

    def gat(graph, src_score, dst_score, value):
        z = torch.nn.functional.leaky_relu(dgl.ops.u_add_v(graph, src_score, dst_score), 0.2)
        return dgl.ops.u_mul_e_sum(graph, value, dgl.ops.edge_softmax(graph, z[..., None]))

    scores = values("src", 3) - 1, 1 - values("dst", 3)
    assert_agree(edges, plugin.attention, gat, *scores, values("src", 3, 8))


def their_update_all(graph, x):
    graph.srcdata["x"] = x
    graph.update_all(dgl.function.copy_u("x", "m"), dgl.function.max("m", "out"))
    return graph.dstdata["out"]


def their_max(graph, x):
    return dgl.ops.copy_u_max(graph, x)


def their_max_by_way_of_csr(graph, x):
    return their_max(graph.formats("csr").formats(["csr", "csc"]), x)


@pytest.mark.parametrize(
    ("src", "dst", "x", "function", "theirs", "ours"),
    [
        ([1], [1], [5, 7], their_update_all, ([0, 7], [0, 1]), ([0, 7], [0, 1])),
        ([1], [1], [5, 7], their_max, ([-np.inf, 7], [1, 1]), ([0, 7], [0, 1])),
        ([0], [0], [np.inf], their_update_all, ([0], [0]), ([np.inf], [1])),
        ([0, 1], [0, 0], [np.nan, 3], their_max, ([3], [0, 1]), ([np.nan], [1, 0])),
        ([1, 0], [0, 0], [5, 5], their_max, ([5], [0, 1]), ([5], [0, 1])),
        ([1, 0], [0, 0], [5, 5], their_max_by_way_of_csr, ([5], [1, 0]), ([5], [0, 1])),
    ],
)
def test_differences_in_max(plugin, src, dst, x, function, theirs, ours):
    edges = Edges(np.array(src), np.array(dst), (len(x), max(dst) + 1))
    found = run(plugin.copy_reduce.bind(reducer="max"), edges.graph(), x, weights=1)
    np.testing.assert_equal(found, ours)
    np.testing.assert_equal(run(function, their_graph(edges), x, weights=1), theirs)


def test_other_differences(plugin):
    edges = Edges(np.array([0]), np.array([0]), (1, 1))
    ours, theirs = edges.graph(), their_graph(edges)
    masked, one, three = torch.tensor([-np.inf]), torch.ones(1, 1), torch.ones(1, 3)
    assert plugin.edge_softmax(ours, masked).item() == 0
    assert dgl.ops.edge_softmax(theirs, masked).isnan().item()
    assert plugin.binary_reduce(ours, one, three, op="dot").item() == 3
    assert dgl.ops.u_dot_v(theirs, one[0], one[0]).item() == 1
    with pytest.raises(dgl.DGLError, match="same size on last dimension"):
        dgl.ops.u_dot_e(theirs, one, three)
