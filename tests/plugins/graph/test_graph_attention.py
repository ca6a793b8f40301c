"""edge_softmax and both kinds of attention against the reference, forward and backward."""

import graph_reference as reference
import numpy as np
import opdock
import pytest
from graph_reference import Edges, assert_close, draw_edges, hub_edges

DTYPES = [np.float32, np.float64]
INF, NAN = np.inf, np.nan


def graphs(rng):
    small = [draw_edges(rng, kind) for kind in ("directed", "bipartite", "parallel")]
    none = np.zeros(0, int)
    return [*small, hub_edges(rng, 1100), Edges(none, none, (2, 3)), Edges(none, none, (0, 0))]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("norm_by", ["dst", "src"])
@pytest.mark.parametrize("shape", [(), (3, 2), (0,)])
def test_softmax(call, rng, dtype, norm_by, shape):
    for edges in graphs(rng):
        logits, out_gradient = rng.normal(0, 3, (2, len(edges.src), *shape)).astype(dtype)
        logits += 1000  # exp() of which overflows
        out, pullback = call("edge_softmax", edges, logits, norm_by=norm_by)
        expected, expected_pullback = reference.softmax(edges.ids(norm_by), logits)
        assert_close(out, expected, dtype)
        assert_close(pullback(out_gradient)[0], expected_pullback(out_gradient), dtype)


@pytest.mark.parametrize(("dtype", "lowest"), [(np.float32, -86), (np.float64, -707)])
def test_softmax_keeps_small_weights_accurate(call, dtype, lowest):
    gaps = np.linspace(lowest, 0, 1000).astype(dtype)
    edges = Edges(np.zeros(2000, int), np.arange(2000) // 2, (1, 1000))
    out, _ = call("edge_softmax", edges, np.stack([gaps, 0 * gaps], axis=1).ravel())
    expected = 1 / (1 + np.exp(-gaps.astype(np.longdouble)))
    np.testing.assert_allclose(out[::2], expected, rtol=3 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("copies", [1, 1024])
@pytest.mark.parametrize(
    ("logits", "weights"),
    [
        ([-INF, -INF], [0, 0]),
        ([-INF, -1e30], [0, 1]),
        ([3, -INF], [1, 0]),
        ([NAN, -INF], [NAN, NAN]),
        ([1, NAN], [NAN, NAN]),
    ],
)
def test_special_logits(call, dtype, copies, logits, weights):
    count = 2 * copies
    edges = Edges(np.arange(count), np.zeros(count, int), (count, 1))
    logits, weights = np.repeat(logits, copies).astype(dtype), np.repeat(weights, copies) / copies
    out, pullback = call("edge_softmax", edges, logits)
    assert_close(out, weights, dtype)
    assert_close(pullback(np.ones_like(out))[0], 0 * weights, dtype)
    value = np.ones((count, 1, 8), dtype)
    out, pullback = call("attention", edges, logits[:, None], np.zeros((1, 1), dtype), value)
    assert_close(out, np.full((1, 1, 8), weights.sum()), dtype)
    assert_close(pullback(np.ones_like(out))[2], weights[:, None, None] * value, dtype)


def draw_attention(rng, edges, heads, width, dtype):
    sources, destinations = edges.shape
    shapes = (sources, heads), (destinations, heads), (sources, heads, width)
    return [rng.normal(size=shape).astype(dtype) for shape in shapes]


def draw_v2(rng, edges, heads, width, dtype):
    src, dst = (rng.normal(size=(nodes, heads, width)).astype(dtype) for nodes in edges.shape)
    return src, dst, rng.normal(0, 0.3, (heads, width)).astype(dtype)


def compare_attention(rng, found, expected):
    (out, pullback), (expected_out, expected_pullback) = found, expected
    assert_close(out, expected_out, out.dtype)
    out_gradient = rng.normal(size=out.shape).astype(out.dtype)
    for pair in zip(pullback(out_gradient), expected_pullback(out_gradient), strict=True):
        assert_close(*pair, out.dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("heads", "width", "slope"),
    [(1, 1, 0.2), (1, 7, 0), (8, 8, 0.2), (3, 37, -0.5), (17, 3, 2), (0, 4, 0.2), (2, 0, 0.2)],
)
@pytest.mark.parametrize("name", ["attention", "attention_v2"])
def test_attention(call, rng, name, dtype, heads, width, slope):
    draw = draw_attention if name == "attention" else draw_v2
    for edges in graphs(rng):
        inputs = draw(rng, edges, heads, width, dtype)
        found = call(name, edges, *inputs, slope=slope)
        compare_attention(rng, found, getattr(reference, name)(edges, *inputs, slope))


def test_v2_with_logits_that_a_rounding_would_make_overflow(call, rng):
    """Backward must find the very logits of forward, from both ends of each edge."""
    edges = hub_edges(rng, 1100)
    src, dst, att = draw_v2(rng, edges, 2, 21, np.float32)
    out, pullback = call("attention_v2", edges, src, dst, att * 1e12)
    assert_close(out, reference.attention_v2(edges, src, dst, att * 1e12)[0], np.float32)
    assert all(np.isfinite(each).all() for each in pullback(out))


@pytest.mark.parametrize("wanted", [(0, 1, 2), (0,), (1,), (2,)])
def test_v2_against_autograd(plugin, rng, wanted):
    torch = pytest.importorskip("torch")
    edges = hub_edges(rng, 1100)
    src, dst, att = inputs = [*map(torch.tensor, draw_v2(rng, edges, 3, 5, np.float64))]
    src[::2], dst[::3] = 0, 0  # The kink of leaky_relu.
    leaves = [inputs[i].requires_grad_() for i in wanted]
    u, v = torch.tensor(edges.src), torch.tensor(edges.dst)
    terms = (att * torch.nn.functional.leaky_relu(src[u] + dst[v], 0.2)).sum(-1, True).exp()
    weights = terms / torch.zeros_like(dst[..., :1]).index_add(0, v, terms)[v]
    expected = torch.zeros_like(dst).index_add(0, v, weights * src[u])
    found, g = plugin.attention_v2(edges.graph(), *inputs), torch.tensor(rng.normal(size=dst.shape))
    torch.testing.assert_close(*[(y, torch.autograd.grad(y, leaves, g)) for y in (found, expected)])


@pytest.mark.parametrize("dtype", DTYPES)
def test_dropout_is_the_same_in_backward(call, rng, dtype):
    """The mask depends on the key, the edge and the head, so a simpler graph can show it."""
    edges, heads = hub_edges(rng, 1100), 6
    count = len(edges.src)
    alone = Edges(np.zeros(count, int), np.arange(count), (1, count))
    zeros = np.zeros((count, heads))
    opdock.set_seed(1)
    kept, _ = call("attention", alone, zeros[:1], zeros, np.ones((1, heads, 1)), dropout=0.75)
    kept = kept[..., 0]
    assert set(kept.ravel()) == {0, 4}
    assert np.abs(kept.mean(axis=0) - 1).max() < 0.15
    assert np.abs(np.corrcoef(kept.T) - np.eye(heads)).max() < 0.1

    inputs = draw_attention(rng, edges, heads, 8, dtype)
    opdock.set_seed(1)
    found = call("attention", edges, *inputs, dropout=0.75)
    compare_attention(rng, found, reference.attention(edges, *inputs, kept=kept))

    inputs = draw_v2(rng, edges, heads, 8, dtype)
    opdock.set_seed(1)
    found = call("attention_v2", edges, *inputs, dropout=0.75)
    compare_attention(rng, found, reference.attention_v2(edges, *inputs, kept=kept))


@pytest.mark.parametrize(
    ("name", "shapes", "message"),
    [
        ("edge_softmax", [(3, 2)], r"nnz of graph \(2\) .* logits \(3\).* 'edges'"),
        ("attention", [(3,), (4, 2), (3, 2, 5)], r"must be a matrix, .* \[sources,heads\]"),
        (
            "attention",
            [(3, 2), (4, 2), (3, 10)],
            r"value must have 3 axes, but is 3x10; expected \[sources,heads,width\]",
        ),
        ("attention", [(3, 2), (3, 2), (3, 2, 5)], r"dst_score \(3\), since both are 'dest"),
        ("attention", [(3, 2), (4, 2), (3, 1, 5)], r"value \(1\), since both are 'heads'"),
        ("attention_v2", [(3, 2, 5), (4, 2, 5), (2, 4)], r"att \(4\), since both are 'width'"),
    ],
)
def test_bad_input(call, name, shapes, message):
    edges = Edges(np.array([0, 2]), np.array([3, 3]), (3, 4))
    with pytest.raises(opdock.Error, match=message):
        call(name, edges, *map(np.ones, shapes))


def test_scores_that_start_at_zero_get_gradients(call, rng):
    edges = draw_edges(rng, "directed")
    src_score, dst_score, value = draw_attention(rng, edges, 2, 4, np.float64)
    inputs = 0 * src_score, 0 * dst_score, value
    compare_attention(rng, call("attention", edges, *inputs), reference.attention(edges, *inputs))
