"""Release 1.1 wrote the other files here with `python write.py`. Each function says what one holds.

It had NumPy 2.4, torch 2.16, PyG 2.8 and JAX 0.10.
"""

import pickle
from pathlib import Path

import jax
import numpy as np
import onnx
import opdock
import opdock.pyg
import torch
from opdock import Graph, Tensor
from opdock.torch import SparseBuffer, SparseParameter
from torch_geometric import nn

sparse, graph, optim = map(opdock.load, ["sparse", "graph", "optim"])
SRC, DST = [0, 0, 2, 1], [1, 1, 0, 1]
INLINE = """
#include <opdock/plugin.h>
static OpdockStatus forward(const OpdockCall *call, OpResource *res) {
    opdock_set_value(call->outputs[0], 0, 2 * opdock_value(call->inputs[0], 0));
    return OPDOCK_OK;
}
OPDOCK_OP("twice(x: float64[1]) -> y: float64[1]", OPDOCK_KERNELS({.forward = forward}));
OPDOCK_DEFINE_PLUGIN("doubling", "1.0.0", "Doubles.");
"""


def matrix(array=np.float32):
    """[[1, 0, 2], [0, 3, 0]], from entries in storage order."""
    return Tensor.from_csr(array([1.0, 2.0, 3.0]), [0, 2, 1], [0, 2, 3], (2, 3))


def shuffled(array=np.float32):
    """The same matrix, from entries in the reverse order."""
    return Tensor.from_coo(array([3.0, 2.0, 1.0]), [1, 0, 0], [1, 2, 0], (2, 3))


def rows(array=np.float32):
    return Tensor.from_rows(array([[1.0, 2.0]]), [2], (4, 2))


def objects():
    csr = matrix()
    stored = {
        "csr": csr,
        "its transpose": csr.T,
        "thawed": matrix().with_values(np.float32([1, 2, 3])),
        "float16": matrix().astype("float16"),
        "bfloat16": matrix().astype("bfloat16"),
        "given order": shuffled(),
        "dense": opdock.tensor(csr.to_numpy()),
        "row_sparse": rows(),
        "graph": Graph.from_edges(SRC, DST, num_src=3, num_dst=2),
        "graph in doubt": Graph(shuffled()),
        "plugin": sparse,
        "isolated": opdock.load("sparse", isolated=True, timeout=600, memory_limit=2**33),
        "inline": opdock.load_inline(INLINE),
        "operator": optim.sgd_momentum,
        "bound": sparse.dot.bind(transpose_a=True, sparse_grad="rhs"),
        "error": opdock.Error("no", 4),
    }
    Path("objects.pickle").write_bytes(pickle.dumps(stored, protocol=4))


def modules():
    return torch.nn.ModuleDict(
        {
            "weight": SparseParameter(shuffled()),
            "csc": SparseBuffer(matrix().T),
            "rows": SparseBuffer(rows()),
            "graph": SparseBuffer(Graph.from_edges(SRC, DST, 3)),
        }
    )


def checkpoint():
    parameter = torch.nn.Parameter(torch.tensor([3.0, 2.0, 1.0]))
    stored = {
        "bfloat16": matrix(torch.tensor).astype("bfloat16"),
        "parameter": parameter,
        "following": shuffled(lambda _: parameter),
        "graph": Graph.from_edges(torch.tensor(SRC), torch.tensor(DST)),
        "modules": modules(),
    }
    torch.save(stored, "checkpoint.pt")
    torch.save(modules().state_dict(), "state_dict.pt")


def accelerated():
    """A layer for each kind of hook and adapter. All its parameters are 1."""
    layers = [nn.GCNConv(1, 1), nn.GATConv(1, 1), nn.GraphConv(1, 1), nn.WLConvContinuous()]
    model = opdock.pyg.accelerate(torch.nn.ModuleList(layers))
    for parameter in model.parameters():
        parameter.data.fill_(1)
    torch.save(model, "pyg.pt")


class Model(torch.nn.Module):
    """It has a sparse constant, a list of edges, a key, an update and a sparse result."""

    def __init__(self):
        super().__init__()
        self.weight = SparseParameter(shuffled())

    def forward(self, x, edges, lr):
        g = Graph.from_edges(edges[0], edges[1], num_nodes=3)
        scores, stepped = torch.zeros(3, 1), x.detach().clone()
        optim.sgd_momentum(stepped, torch.ones_like(x), torch.zeros_like(x), lr=lr)
        return (
            self.weight @ x,
            graph.attention(g, scores, scores, x[:, None])[:, 0],
            stepped,
            sparse.cast_storage(x.detach(), stype="csr").values,
        )


class OfOperands(torch.nn.Module):
    def forward(self, matrix, g, x):
        return matrix @ graph.copy_reduce(g, x)


def save_program(program, name):
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)
    torch.export.save(program, name)


def programs():
    example = torch.ones(3, 2), torch.tensor([SRC, DST]), torch.tensor(0.5)
    sizes = {1: torch.export.Dim.DYNAMIC}, {1: torch.export.Dim.DYNAMIC}, None
    save_program(torch.export.export(Model(), example, dynamic_shapes=sizes), "model.pt2")
    operands = matrix(torch.tensor), Graph.from_edges(*example[1]), example[0]
    save_program(torch.export.export(OfOperands(), operands), "operands.pt2")

    model = torch.onnx.export(Model().eval(), example, dynamic_shapes=sizes, verbose=False)
    proto = model.model_proto
    for each in proto.graph, *proto.graph.node:
        del each.metadata_props[:]
    onnx.save(proto, "model.onnx")


def jax_function():
    """It has its gradient, a graph as a constant, a matrix as an input, and a symbolic width."""
    jax.config.update("jax_traceback_in_locations_limit", 0)
    g = Graph.from_edges(SRC, DST, 3)
    x = jax.ShapeDtypeStruct(jax.export.symbolic_shape("3, width"), "float32")
    function = jax.jit(lambda matrix, x: matrix @ graph.copy_reduce(g, x))
    exported = jax.export.export(function)(matrix(jax.numpy.array), x)
    Path("function.jax").write_bytes(exported.serialize(vjp_order=1))


if __name__ == "__main__":
    for write in objects, checkpoint, accelerated, programs, jax_function:
        write()
