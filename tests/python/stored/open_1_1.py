"""`python open_1_1.py FUNCTION` opens files of release 1.1, having imported as little as it may."""

import pickle
import sys
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

FOLDER = Path(__file__).with_name("1.1")
MATRIX = np.float32([[1, 0, 2], [0, 3, 0]])
ROWS = [[0, 0], [0, 0], [1, 2], [0, 0]]
EDGES = [[0, 0, 2, 1], [1, 1, 0, 1]]
X = np.float32([[1, 0, 2, 3], [10, 20, 0, 30], [0, 100, 200, 300]])
# The saved models meet other edges, and more of them, than they were exported with.
NEW_EDGES = np.int64([[2, 1, 0, 0, 2], [2, 0, 0, 1, 0]])


def incoming(edges):
    """Entry (v, u) counts the edges from u to v."""
    counts = np.zeros((3, 3), np.float32)
    np.add.at(counts, (edges[1], edges[0]), 1)
    return counts


def assert_is_shuffled(tensor):
    """The entries of MATRIX were given in the reverse order."""
    assert_array_equal(tensor.to_numpy(), MATRIX)
    renewed = tensor.with_values(np.float32([4, 5, 6]), order="given")
    assert renewed.to_numpy().tolist() == [[6, 0, 5], [0, 4, 0]]


def assert_is_models(results):
    counts = incoming(NEW_EDGES)
    expected = MATRIX @ X, counts @ X / counts.sum(1)[:, None], X - 0.25, X[X != 0]
    for found, each in zip(results, expected, strict=True):
        assert_allclose(found, each, rtol=1e-6)


def objects():
    stored = pickle.loads((FOLDER / "objects.pickle").read_bytes())
    import opdock

    for name in "csr", "thawed", "float16", "bfloat16", "dense":
        tensor = stored[name]
        assert tensor.stype == ("dense" if name == "dense" else "csr")
        assert str(tensor.dtype) == (name if "16" in name else "float32")
        assert tensor.is_frozen == (name not in ("thawed", "dense"))
        assert_array_equal(tensor.to_numpy().astype(float), MATRIX)
    assert_is_shuffled(stored["given order"])
    assert stored["row_sparse"].stype == "row_sparse"
    assert_array_equal(stored["row_sparse"].to_numpy(), ROWS)
    assert stored["graph"].shape == (3, 2)
    assert_array_equal(stored["graph"].edges(), EDGES)
    settled = opdock.Graph(stored["graph in doubt"], order="given")
    assert_array_equal(settled.edges(), [[1, 0, 0], [1, 2, 0]])

    csr, csc = stored["csr"], stored["its transpose"]
    for name in "plugin", "isolated":
        assert_array_equal(stored[name].dot(csr, X), MATRIX @ X)
    isolated = opdock.load("sparse", isolated=True, timeout=600, memory_limit=2**33)
    assert pickle.dumps(stored["isolated"]) == pickle.dumps(isolated)
    y, pullback = stored["bound"].vjp(csr, X[:2])
    assert_array_equal(y, MATRIX.T @ X[:2])
    assert pullback(X)[1].stype == "row_sparse"
    assert_array_equal(pullback(X)[1].to_numpy(), MATRIX @ X)
    assert stored["inline"].twice(np.array([4.0])) == 8
    weight = X.copy()
    stored["operator"](weight, X, np.zeros_like(X), lr=0.25)
    assert_array_equal(weight, 0.75 * X)
    assert (str(stored["error"]), stored["error"].code) == ("no", 4)

    csr.values[:] *= 2
    assert csc.stype == "csc"
    assert_array_equal(csc.to_numpy(), 2 * MATRIX.T)


def assert_are_modules(modules):
    assert [name for name, _ in modules.named_parameters()] == ["weight.values"]
    assert_is_shuffled(modules.weight())
    assert_array_equal(modules.csc().to_numpy(), MATRIX.T)
    assert_array_equal(modules.rows().to_numpy(), ROWS)
    assert_array_equal(modules.graph().edges(), EDGES)


def checkpoints():
    import torch

    stored = torch.load(FOLDER / "checkpoint.pt", weights_only=False)
    assert (stored["bfloat16"].dtype, stored["bfloat16"].is_frozen) == (torch.bfloat16, True)
    assert_array_equal(stored["bfloat16"].astype("float32").to_numpy(), MATRIX)
    assert torch.stack(stored["graph"].edges()).tolist() == EDGES
    assert_is_shuffled(stored["following"])
    (stored["following"] @ torch.tensor(X)).sum().backward()
    assert_array_equal(stored["parameter"].grad, X.sum(1)[[1, 2, 0]])
    assert_are_modules(stored["modules"])

    from opdock import Graph, Tensor
    from opdock.torch import SparseBuffer, SparseParameter

    other = Tensor.from_coo(torch.ones(1), [1], [0], (2, 3))
    modules = torch.nn.Module()
    modules.weight, modules.csc = SparseParameter(other), SparseBuffer(other.T)
    modules.rows = SparseBuffer(Tensor.from_rows(torch.ones(2, 2), [0, 3], (4, 2)))
    modules.graph = SparseBuffer(Graph.from_edges([1], [2], 3))
    modules.load_state_dict(torch.load(FOLDER / "state_dict.pt", weights_only=True))
    assert_are_modules(modules)


def programs():
    import opdock.torch
    import torch

    model, x = torch.export.load(FOLDER / "model.pt2").module(), torch.tensor(X)
    results = model(x, torch.tensor(NEW_EDGES), torch.tensor(0.25))
    assert_is_models([each.detach() for each in results])
    results[0].sum().backward()
    assert_array_equal(model.weight.values.grad, X.sum(1)[[0, 2, 1]])

    matrix = opdock.tensor(torch.tensor(MATRIX[::-1].copy()).to_sparse_csr())
    graph = opdock.Graph.from_edges(*torch.tensor(NEW_EDGES[:, :4]))
    y = torch.export.load(FOLDER / "operands.pt2").module()(matrix, graph, x[:, :2])
    assert_array_equal(y, MATRIX[::-1] @ incoming(NEW_EDGES[:, :4]) @ X[:, :2])


def accelerated_model():
    import opdock.pyg
    import torch

    model, x = torch.load(FOLDER / "pyg.pt", weights_only=False), X[:, :1] / 10
    counts = incoming(NEW_EDGES)
    looped = np.where(np.eye(3), 1, counts)
    scale = looped.sum(1) ** -0.5
    attention = looped * np.exp(x + x.T)
    expected = [
        (scale[:, None] * looped * scale) @ x + 1,
        attention @ x / attention.sum(1)[:, None] + 1,
        counts @ x + 1 + x,
        (counts @ x / counts.sum(1)[:, None] + x) / 2,
    ]
    for layer, each in zip(model, expected, strict=True):
        assert_allclose(layer(torch.tensor(x), torch.tensor(NEW_EDGES)).detach(), each, rtol=1e-6)
    assert all(each.fused for each in opdock.pyg.report(model).values())


def onnx_model():
    import onnxruntime
    import opdock

    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(opdock.get_bridge("onnxruntime"))
    session = onnxruntime.InferenceSession(FOLDER / "model.onnx", options)
    assert_is_models(session.run(None, {"x": X, "edges": NEW_EDGES, "lr": np.array(0.25, "f")}))


def jax_function():
    import jax
    import opdock.jax

    function = jax.export.deserialize(bytearray((FOLDER / "function.jax").read_bytes())).call
    matrix = opdock.Tensor.from_csr(jax.numpy.array([3.0, 1, 2]), [1, 0, 2], [0, 1, 3], (2, 3))
    product = MATRIX[::-1] @ incoming(EDGES)
    y, pullback = jax.vjp(lambda x: function(matrix, x), X)
    assert_array_equal(y, product @ X)
    assert_array_equal(pullback(X[:2])[0], product.T @ X[:2])


if __name__ == "__main__":
    globals()[sys.argv[1]]()
