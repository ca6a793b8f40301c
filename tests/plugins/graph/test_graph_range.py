"""Results that fit their dtype from sums that do not, and sizes that nothing pays for."""

import numpy as np
import opdock
import pytest
from graph_reference import Edges, assert_close, draw_edges, hub_edges, reduce, softmax

DTYPES = [np.float32, np.float64]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("target", ["src", "edge"])
def test_the_mean_of_the_largest_numbers(plugin, target, dtype):
    graph = opdock.Graph.from_edges([0, 1], [0, 0], num_src=2, num_dst=1)
    x = np.full(2, np.finfo(dtype).max)
    assert plugin.copy_reduce(graph, x, reducer="mean", target=target).tolist() == [x[0]]
    assert plugin.copy_reduce(graph, x, reducer="sum", target=target).tolist() == [np.inf]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(1, 1), (1, 3), (2, 8), (1, 37)])
@pytest.mark.parametrize("hubs", [False, True])
def test_means_of_huge_messages(plugin, rng, hubs, shape, dtype):
    """A mean scales with its messages, so the reference can take small ones."""
    edges = hub_edges(rng, 1100) if hubs else draw_edges(rng, "parallel")
    graph, unit = edges.graph(), dtype(2) ** (np.finfo(dtype).maxexp - 1)
    x = rng.uniform(-0.5, 1, (edges.count("src"), *shape)).astype(dtype)
    w = rng.uniform(0.5, 1, (edges.count("edge"), shape[0], 1)).astype(dtype)
    same = {"lhs_mapping": np.arange(len(x)), "out_mapping": np.arange(edges.count("dst"))}
    calls = [
        ("copy", lambda: plugin.copy_reduce(graph, unit * x, reducer="mean")),
        (
            "copy",
            lambda: plugin.copy_reduce(graph, unit * x[edges.src], reducer="mean", target="edge"),
        ),
        ("mul", lambda: plugin.binary_reduce(graph, unit * x, w, op="mul", reducer="mean")),
        (
            "div",
            lambda: plugin.binary_reduce(
                graph, unit * x, w, **same, out_rows=edges.count("dst"), op="div", reducer="mean"
            ),
        ),
    ]
    before = opdock.get_num_threads()
    try:
        for op, call in calls:
            expected, _ = reduce(edges, x, w, op=op, reducer="mean", targets=("src", "edge"))
            opdock.set_num_threads(1)
            alone = call()
            opdock.set_num_threads(7)
            assert call().tobytes() == alone.tobytes()
            assert_close(alone / unit, expected, dtype, op)
    finally:
        opdock.set_num_threads(before)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("target", ["src", "edge"])
def test_infinities_and_nan_survive_beside_an_overflow(plugin, target, dtype):
    graph = opdock.Graph.from_edges([0, 1, 2], [0, 0, 0], num_src=3, num_dst=1)
    x = np.full((3, 4), np.finfo(dtype).max)
    x[2] = [np.inf, -np.inf, np.nan, -x[0, 0]]
    out = plugin.copy_reduce(graph, x, reducer="mean", target=target)
    np.testing.assert_allclose(out[0], [np.inf, -np.inf, np.nan, x[0, 0] / 3], 1e-6)


def test_the_gradient_of_max_may_overflow_on_the_way(plugin):
    graph = opdock.Graph.from_edges([0, 0, 0], [0, 1, 2], num_src=1, num_dst=3)
    _, pullback = plugin.copy_reduce.vjp(graph, np.ones((1, 8), np.float32), reducer="max")
    gradient = np.repeat(np.float32([[3e38], [3e38], [-3e38]]), 8, axis=1)
    assert (pullback(gradient)[1] == np.float32(3e38)).all()


@pytest.mark.parametrize("slope", [1e-50, -1e50])
def test_a_slope_that_float32_cannot_hold_is_refused(plugin, slope):
    graph = opdock.Graph.from_edges([0, 1], [0, 0], num_src=2, num_dst=1)
    arrays = np.zeros((2, 1)), np.zeros((1, 1)), np.array([[[1.0]], [[3.0]]])
    assert plugin.attention(graph, *arrays, slope=slope).item() == 2
    with pytest.raises(opdock.Error, match=r"slope .* float32"):
        plugin.attention(graph, *(each.astype(np.float32) for each in arrays), slope=slope)


def test_a_softmax_does_not_cost_by_sources_without_edges(call, rng):
    src, dst = rng.integers(0, 6, 40) << 57, rng.integers(0, 3, 40)
    logits, gradient = rng.normal(size=(2, 40, 3))
    out, pullback = call("edge_softmax", Edges(src, dst, (2**60, 3)), logits, norm_by="src")
    expected, expected_pullback = softmax(src, logits)
    assert_close(out, expected, np.float64)
    assert_close(pullback(gradient)[0], expected_pullback(gradient), np.float64)


@pytest.mark.parametrize("reducer", ["sum", "mean", "max", "prod", "none"])
def test_messages_do_not_cost_by_sources_that_have_no_rows(call, rng, reducer):
    edges = Edges(rng.integers(0, 6, 20) << 57, rng.integers(0, 3, 20), (2**60, 3))
    w, y = rng.normal(size=(20, 4)), rng.normal(size=(3, 4))
    attrs = {"op": "mul", "reducer": reducer}
    out, pullback = call("binary_reduce", edges, w, y, lhs_target="edge", rhs_target="dst", **attrs)
    expected, expected_pullback = reduce(edges, w, y, targets=("edge", "dst"), **attrs)
    for pair in zip([out, *pullback(out)], [expected, *expected_pullback(out)], strict=True):
        assert_close(*pair, np.float64)
