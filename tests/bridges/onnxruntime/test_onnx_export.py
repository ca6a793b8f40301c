"""torch.onnx.export, from a module to a program with no Python."""

import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import opdock
import pytest
import scipy.io
import scipy.sparse
from onnx_kit import runtime, session
from onnx_samples import SAMPLERS, assert_is_sample
from samples import draw_calls
from torch_kit import Function, torch

pytest.importorskip("onnxscript")
modules = pytest.importorskip("opdock.torch")
pytestmark = pytest.mark.filterwarnings("ignore")

sparse, graph, optim = map(opdock.load, ["sparse", "graph", "optim"])
ANY = torch.export.Dim.DYNAMIC


def serve(program):
    running = session(program.model_proto)
    names = [each.name for each in running.get_inputs()]
    return lambda *inputs: [
        torch.tensor(y)
        for y in running.run(None, {k: x.numpy() for k, x in zip(names, inputs, strict=True)})
    ]


def export(function, *inputs, shapes=None):
    options = {"dynamic_shapes": shapes and (shapes,), "dynamo": True, "verbose": False}
    return torch.onnx.export(Function(function).eval(), inputs, **options)


def test_an_edge_list_of_any_size():
    def layer(x, ends, w):
        edges = opdock.Graph.from_edges(ends[0], ends[1], x.shape[0])
        total = graph.binary_reduce(edges, x, w, op="mul")
        return total, edges.in_degrees(), edges.out_degrees()

    def draw(nodes, count):
        return torch.randn(nodes, 3), torch.randint(nodes, (2, count)), torch.randn(count, 1)

    torch.manual_seed(0)
    served = serve(export(layer, *draw(5, 9), shapes=({0: ANY}, {1: ANY}, {0: ANY})))
    for nodes, count in (5, 9), (40, 300), (1, 1), (3, 0):
        x, (src, dst), w = inputs = draw(nodes, count)
        degrees = [torch.bincount(ids, minlength=nodes) for ids in (dst, src)]
        total = torch.zeros_like(x).index_add(0, dst, x[src] * w)
        torch.testing.assert_close(served(*inputs), [total, *degrees])


def test_sizes_from_data_updates_and_random_keys(frozen, examples):
    dropout = opdock.load(examples / "dropout.so").dropout

    def model(x, total):
        matrix, values = frozen.nonzero(x)
        total = total.clone()
        frozen.accumulate(total, x, None, x, terms=3)
        optim.sgd_momentum(total, x, torch.zeros_like(x), lr=0.5)
        held = opdock.tensor(frozen.copy(matrix))
        return (
            held @ x,
            held.T @ x,
            values,
            total,
            *(dropout(x.new_ones(99), rate=0.5) for _ in "ab"),
        )

    ones = torch.ones(2, 2).double()
    program = export(model, ones, ones.clone())
    draws = [n for n in program.model.graph if n.op_type == "RandomUniform"]
    assert [n.attributes["dtype"].value for n in draws] == [11, 11]  # They are doubles.
    served, masks = serve(program), set()
    for x in ones, ones.triu(), ones * 0:
        results = served(x, ones)
        torch.testing.assert_close(results[:4], [x @ x, x.T @ x, x[x != 0], 1 + 1.5 * x])
        masks |= {tuple(mask.tolist()) for mask in results[4:]}
    assert len(masks) == 6


def test_every_bundled_operator_in_one_model():
    calls = [(op, draw_calls(each, op, 1)[0]) for each in (sparse, graph, optim) for op in each]
    calls = [(op, call) for op, call in calls if "random" not in op.__name__]
    calls.sort(key=lambda pair: pair[0].__name__ in SAMPLERS)
    assert not any(float(call.attributes.get("dropout", 0)) for _, call in calls)
    tensors = [x for _, c in calls for x in c.inputs.values() if isinstance(x, opdock.Tensor)]
    inputs = [torch.tensor(x.values) for x in tensors]

    def model(*values):
        values, arrays = iter(values), []
        for operator, call in calls:
            given = {
                name: x.with_values(next(values).clone(), order="storage")
                if isinstance(x, opdock.Tensor)
                else x
                for name, x in call.inputs.items()
            }
            results = operator(**given, **call.attributes)
            if results is None:
                results = tuple(given.values())
            for result in results if isinstance(results, tuple) else (results,):
                arrays.append(result if torch.is_tensor(result) else result.values)
        return arrays

    got, expected = serve(export(model, *inputs))(*inputs), model(*inputs)
    for operator, call in reversed(calls[-len(SAMPLERS) :]):
        count = len(operator._descriptor.outputs)
        assert assert_is_sample(call, got[-count:]) > 0
        del got[-count:], expected[-count:]
    torch.testing.assert_close(got, expected, rtol=0, atol=0)


def test_a_program_that_was_exported_before():
    def model(x):
        matrix = sparse.cast_storage(x, stype="csr")
        return matrix @ x.T, matrix.values

    program = torch.export.export(
        Function(model), (torch.ones(3, 4),), dynamic_shapes=(({0: ANY},),)
    )
    x = torch.randn(6, 4).relu()
    served = serve(torch.onnx.export(program, dynamo=True, verbose=False))
    torch.testing.assert_close(served(x), [x @ x.T, x[x != 0]])


def test_what_cannot_be_served_is_refused_by_name(examples, frozen):
    bound = opdock.load(examples / "gemm.so").gemm_stateful.bind()
    x = torch.ones(2, 2)
    for function, example, message in [
        (lambda x: bound(x, x), x, "gemm_stateful: has a state"),
        (frozen.copy, x.cfloat(), "copy: .*complex64"),
        (lambda x: opdock.Graph.from_edges(*x).in_degrees(), x.long(), "give num_nodes"),
    ]:
        with pytest.raises(torch.onnx.OnnxExporterError, match=message):
            export(function, example)
    program = torch.export.export(
        Function(lambda x: (optim.sgd_momentum(x, x * 2, x * 3, lr=1), x + 1)[1]), (x,)
    )
    with pytest.raises(
        torch.onnx.OnnxExporterError, match=r"optim\.sgd_momentum: .* the module itself"
    ):
        torch.onnx.export(program, dynamo=True, verbose=False)


def test_averaged_indices_are_refused():
    class Layer(torch.nn.Module):
        def forward(self, x):
            return self.matrix @ x

    layer, x, swa = Layer(), torch.ones(2, 1), torch.optim.swa_utils
    layer.matrix = modules.SparseBuffer(scipy.sparse.eye_array(2, dtype="float32", format="csr"))
    averaged = swa.AveragedModel(layer, None, None, swa.get_ema_multi_avg_fn(0.9), True).eval()
    for _ in range(2):
        averaged.update_parameters(layer)
    for model, inputs in (averaged, (x,)), (torch.export.export(averaged, (x,)), ()):
        with pytest.raises(torch.onnx.OnnxExporterError, match=r"module\.matrix: .*rounded"):
            torch.onnx.export(model, inputs, dynamo=True, verbose=False)


def test_it_needs_no_import_of_opdock_torch(tmp_path):
    source = """
        import sys, numpy, opdock, scipy.sparse, torch
        matrix = opdock.tensor(scipy.sparse.csr_array(numpy.float32([[0, 2], [3, 4]])))

        class Model(torch.nn.Module):
            def forward(self, x):
                return matrix @ x

        assert "onnxscript" not in sys.modules and not hasattr(torch.ops.opdock, "call")
        torch.onnx.export(Model().eval(), (torch.ones(2, 3),), sys.argv[1], dynamo=True)
        import onnxruntime
        options = onnxruntime.SessionOptions()
        options.register_custom_ops_library(opdock.get_bridge("onnxruntime"))
        session = onnxruntime.InferenceSession(sys.argv[1], options)
        [y] = session.run(None, {"x": numpy.ones((2, 3), "f")})
        assert y.tolist() == [[2] * 3, [7] * 3]
    """
    subprocess.run([sys.executable, "-c", textwrap.dedent(source), tmp_path / "m.onnx"], check=True)


class GCN(torch.nn.Module):
    def __init__(self, adjacency, features, classes):
        super().__init__()
        self.matrix = modules.SparseBuffer(adjacency)
        self.edges = modules.SparseBuffer(opdock.Graph(adjacency))
        self.register_buffer("weights", torch.tensor(adjacency.data)[:, None])
        self.first = torch.nn.Linear(features, 16, bias=False)
        self.second = torch.nn.Linear(16, classes, bias=False)

    def forward(self, x):
        hidden = (self.matrix @ self.first(x)).relu()
        return graph.binary_reduce(self.edges, self.second(hidden), self.weights, op="mul")


def test_a_gcn_gives_its_logits_from_c(data, headers, command, tmp_path):
    folder = data / "graphs" / "cora"
    links = scipy.sparse.csr_array(scipy.io.mmread(folder / "adj.mtx")) + scipy.sparse.eye(2708)
    scale = scipy.sparse.diags(np.ravel(links.sum(1)) ** -0.5)
    adjacency = scipy.sparse.coo_array(scale @ links @ scale, dtype=np.float32)
    x = torch.tensor(scipy.io.mmread(folder / "features.mtx").toarray()).float()
    labels = torch.tensor(np.load(folder / "labels.npy")).long()
    torch.manual_seed(0)
    model = GCN(adjacency, x.shape[1], 7)
    optimiser = torch.optim.Adam(model.parameters(), lr=0.02, weight_decay=5e-4)
    for _ in range(30):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(model(x)[:140], labels[:140]).backward()
        optimiser.step()
    program = torch.onnx.export(model.eval(), (x,), tmp_path / "gcn.onnx", dynamo=True)
    calls = [node for node in program.model.graph if node.domain == "opdock"]
    assert [[each.is_initializer() for each in node.inputs[1:3]] for node in calls] == [
        [True] * 2
    ] * 2

    [library] = Path(runtime.__file__).parent.glob("capi/libonnxruntime.so.*")
    soname = subprocess.check_output(["objdump", "-p", library], text=True).split("SONAME")[1]
    (tmp_path / soname.split()[0]).symlink_to(library)
    source, runner = Path(__file__).parents[3] / "example_ops/run_onnx.c", tmp_path / "run_onnx"
    flags = ["-Wall", "-Werror", "-isystem", headers, f"-Wl,-rpath,{tmp_path}"]
    subprocess.run(["cc", *flags, source, library, "-o", runner], check=True)
    bridge = command("config", "--bridge", "onnxruntime").stdout.strip()
    words = [runner, bridge, tmp_path / "gcn.onnx", *map(str, x.shape)]
    output = subprocess.check_output(words, input=x.numpy().tobytes(), env={})
    logits = torch.tensor(np.frombuffer(output, np.float32)).reshape(-1, 7)
    torch.testing.assert_close(logits, model(x), rtol=1e-4, atol=1e-4)
    assert (logits.argmax(1) == labels)[np.load(folder / "test_index.npy")].float().mean() > 0.75
