"""The parts of the C extension on which compiled graphs rest."""

import gc
import textwrap
import weakref

import numpy as np
import opdock
import pytest
from numpy.testing import assert_array_equal
from opdock import _native
from opdock._core.framework import framework_named


def make_pattern(indptr, indices, shape, flags=0):
    values = None if flags & _native.ENTRIES_GRAPH else _native.wrap(np.ones(len(indices)))
    return _native.sparse("csr", shape, indptr, None, indices, values, flags)


def test_index_views_share_and_outlive_their_pattern(matrix):
    handle = make_pattern(matrix.indptr, matrix.indices, matrix.shape)
    indptr, indices = handle.index_view("indptr"), handle.index_view("indices")
    assert handle.transposed().index_view("indices").address == indices.address
    assert handle.index_view("edge_ids") is None
    assert not handle.is_graph
    del handle
    opdock.empty_cache()
    make_pattern(matrix.indptr * 0, matrix.indices[:0], matrix.shape)
    assert_array_equal(indptr.to_numpy(), matrix.indptr)
    assert_array_equal(indices.to_numpy(), matrix.indices)


def test_index_views_do_not_depend_on_borrowed_arrays(matrix):
    lent = matrix.indices.copy()
    handle = make_pattern(matrix.indptr, lent, matrix.shape, _native.ENTRIES_BORROW)
    view = handle.index_view("indices")
    del handle
    lent[:] = -1
    assert_array_equal(view.to_numpy(), matrix.indices)


def test_index_views_of_other_patterns():
    graph = make_pattern(np.array([0, 3]), np.array([2, 0, 2]), (1, 3), _native.ENTRIES_GRAPH)
    assert graph.is_graph
    assert graph.transposed().with_values(None).is_graph
    assert_array_equal(graph.index_view("edge_ids").to_numpy(), [1, 0, 2])
    empty = make_pattern(np.array([0, 0]), np.array([], int), (1, 3))
    assert empty.index_view("indices").shape == (0,)
    values = _native.wrap(np.ones((2, 3)))
    rows = _native.sparse("row_sparse", (5, 3), None, None, np.array([1, 4]), values, 0)
    assert rows.index_view("indptr") is None
    assert_array_equal(rows.index_view("indices").to_numpy(), [1, 4])
    with pytest.raises(opdock.Error, match="expected a sparse tensor"):
        values.index_view("indices")


def test_indexed_makes_its_arrays_once_and_can_be_collected():
    class Lazy(_native.Indexed):
        def _make_arrays(self):
            return [self]

    lazy, given = Lazy(), Lazy()
    given.arrays = None
    assert given.arrays is None
    assert lazy.arrays is lazy.arrays
    assert lazy.arrays == [lazy]
    alive = weakref.ref(lazy)
    del lazy
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize("watcher", ["autocast", "profiler", "transform", "meta"])
def test_python_sees_the_calls_that_torch_watches(relu, monkeypatch, watcher):
    torch = pytest.importorskip("torch")
    x = torch.tensor([-1.0, 2.0])
    relu(x)
    seen = []
    monkeypatch.setattr(opdock.Operator, "_call_normalised", lambda *arguments: seen.append(1))
    assert relu(x).tolist() == [0, 2]
    assert not seen
    if watcher == "meta":
        relu(x.to("meta"))
    elif watcher == "transform":
        torch.func.grad(lambda y: (relu(x), y.sum())[1])(x)
    else:
        with torch.autocast("cpu") if watcher == "autocast" else torch.profiler.profile():
            relu(x)
    assert seen == [1]


def bind(plugin, operator, *texts):
    return _native.Binding.bind(_native.load(plugin)["handle"], operator, texts, {}, False)


def outline(stype, *shape):
    return _native.outline(stype, shape, "float32", "cpu")


def test_a_binding_says_which_derivatives_it_offers():
    dot, softmax = bind(b"sparse", "dot"), bind(b"graph", "edge_softmax")
    assert (dot.describe()["linear"], dot.describe()["has_curvature"]) == ("lhs*rhs", False)
    assert (softmax.describe()["linear"], softmax.describe()["has_curvature"]) == (None, True)


def test_the_steps_of_a_rule_refer_to_their_positions(stranger):
    dot, lhs = bind(b"sparse", "dot"), outline("csr", 3, 4)
    steps = _native.size_steps(dot, (lhs, outline("dense", 4, _native.UNKNOWN)))
    sizes = {b: steps[c][:3] for operation, _, b, c in steps if operation == _native.STEP_OUTPUT}
    assert sizes == {0: (_native.STEP_INPUT, 0, 0), 1: (_native.STEP_INPUT, 1, 1)}
    with pytest.raises(opdock.Error, match="3x4"):
        _native.size_steps(dot, (lhs, outline("dense", 5, 2)))
    assert _native.size_steps(bind(bytes(stranger.path), "count"), (outline("dense", 2),)) is None


def test_a_call_reports_its_copies(examples):
    relu, numpy = bind(bytes(examples / "relu.so"), "relu"), framework_named("numpy")
    x, seen = np.arange(-6.0, 6).reshape(3, 4).T, []

    def forward(trace):
        return _native.forward(numpy, relu, (None,), (x,), (), None, trace)

    assert_array_equal(forward(lambda *event: seen.append(event)).values[0], np.maximum(x, 0))
    assert seen == [("copy", True), ("copy", False)]
    with pytest.raises(KeyError, match="True"):
        forward(lambda work, begins: {}[begins])


# ---- The flat call, in processes that are free to choose their own finder ------------------------

FLAT = """
import gc, weakref
import numpy as np, opdock, pytest, scipy.sparse
from opdock import _native
from opdock._core.framework import framework_named
from numpy.testing import assert_allclose

numpy, loaded = framework_named("numpy"), _native.load(b"sparse")
DOT = f"sparse.dot {loaded['version']} csr,dense->dense"
A = scipy.sparse.random_array((7, 5), density=0.5, format="csr", rng=np.random.default_rng(0))
x = np.arange(15.0).reshape(3, 5).T
arrays = [A.data, A.indptr, A.indices, np.empty((0, 7, 5), bool), x]
_native.flat_start(lambda *wanted: (loaded["handle"], None, None))
"""


@pytest.fixture
def flat_script(script):
    return lambda source: script(FLAT + textwrap.dedent(source))


def test_the_finder_is_asked_once_and_its_errors_reach_the_caller(flat_script):
    flat_script("""
        class Owner: pass
        asked, owners = [], weakref.WeakSet()
        def find(*wanted):
            asked.append(wanted)
            owners.add(owner := Owner())
            return loaded["handle"], None, owner
        _native.flat_start(find)
        for _ in range(2):
            assert_allclose(*_native.flat_run(numpy, DOT, arrays, None), A @ x)
        assert asked == [("sparse", loaded["version"], None)] and len(owners) == 1
        _native.flat_forget_names()
        assert not owners

        for raised in opdock.Error("it is gone", _native.NOT_FOUND), KeyboardInterrupt("stop"):
            def find(*wanted): raise raised
            _native.flat_start(find)
            with pytest.raises(type(raised), match=str(raised)) as caught:
                _native.flat_check(DOT)
            assert getattr(caught.value, "code", None) == getattr(raised, "code", None)
        _native.flat_start(lambda *wanted: (None, None, None))
        with pytest.raises(ValueError):
            _native.flat_check(DOT)
        assert _native.version_serves("1.2.0", "1.1.3")
        assert not _native.version_serves("1.1.3", "1.2.0")
    """)


def test_a_pin_lasts_as_long_as_its_object(flat_script):
    flat_script("""
        handles = tuple(map(_native.wrap, arrays[1:4]))
        found = _native.flat_pattern("csr", handles)
        assert found.index_array("indices").tolist() == A.indices.tolist()
        assert _native.flat_pattern("csr", handles).shares_pattern(found)
        opdock.empty_cache()
        assert not _native.flat_pattern("csr", handles).shares_pattern(found)
        pin = _native.flat_pin(found, handles)
        assert _native.flat_pattern("csr", handles).shares_pattern(found)
        del pin
        assert not _native.flat_pattern("csr", handles).shares_pattern(found)
        with pytest.raises(opdock.Error, match="dense tensor"):
            _native.flat_pattern("csr", (found, *handles[1:]))
    """)


def test_the_flat_call_takes_torch_tensors(flat_script):
    pytest.importorskip("torch")
    flat_script("""
        import torch
        framework = framework_named("torch")
        tensors = [torch.from_numpy(array) for array in arrays]
        class Subclass(torch.Tensor): pass
        for given in tensors[4].requires_grad_(), tensors[4].as_subclass(Subclass), x:
            (y,) = _native.flat_run(framework, DOT, [*tensors[:4], given], None)
            assert type(y) is torch.Tensor and not y.requires_grad
            assert_allclose(y, A @ x)
        (y,) = _native.flat_run(framework, DOT, [*tensors[:4], torch._neg_view(tensors[4])], None)
        assert_allclose(y, -A @ x)
        unread, seen = torch.zeros((), dtype=y.dtype).expand(7, 3), []
        name = DOT + " +grads=1 +wanted=01"
        (dx,) = _native.flat_run(framework, name, [*tensors, unread, y], lambda *e: seen.append(e))
        assert_allclose(dx, A.T @ y.numpy())
        assert seen[::2] == [(work, True) for work, _ in seen[1::2]]
        with pytest.raises(opdock.Error):
            _native.flat_run(framework, DOT, [*tensors[:4], tensors[4].to("meta")], None)
    """)
