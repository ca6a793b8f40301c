"""A list of edges as an input of a compiled or exported model."""

import io

import opdock
import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("opdock.torch")
assert_close, ANY = torch.testing.assert_close, torch.export.Dim.DYNAMIC


class Layer(torch.nn.Module):
    def __init__(self, graph):
        super().__init__()
        self.send = graph.binary_reduce

    def forward(self, x, w, ends):
        edges = opdock.Graph.from_edges(ends[0], ends[1], num_nodes=x.shape[0])
        scale = 1 + edges.in_degrees() + 2 * edges.out_degrees()
        return self.send(edges, x, w, op="mul") / scale[:, None]


def reference(x, w, ends):
    src, dst = ends.long()
    scale = 1 + dst.bincount(minlength=len(x)) + 2 * src.bincount(minlength=len(x))
    return torch.zeros_like(x).index_add(0, dst, x[src] * w) / scale[:, None]


def draw(nodes, count, dtype=torch.int64):
    x, w = torch.randn(nodes, 3, requires_grad=True), torch.randn(count, 1, requires_grad=True)
    return x, w, torch.randint(nodes, (count, 2), dtype=dtype).T


def assert_serves_any_list(function, dtype=torch.int64, expect=reference):
    for nodes, count in (5, 9), (6, 40), (30, 7):
        x, w, ends = draw(nodes, count, dtype)
        got, expected = function(x, w, ends), expect(x, w, ends)
        assert_close(got, expected)
        assert_close(*(torch.autograd.grad(y.square().sum(), (x, w)) for y in (got, expected)))
    ends[1, 4] = 30
    with pytest.raises(Exception, match=r"dst\[4\] is 30, but there are 30 destinations"):
        function(x, w, ends)


@pytest.mark.parametrize("dtype", [torch.int16, torch.int32, torch.int64])
def test_one_compiled_graph_serves_every_list(compiler, graph, dtype):
    assert_serves_any_list(compiler(Layer(graph), dynamic=True), dtype)
    assert compiler.graphs == 1


def test_inductor_serves_every_list(compiler, graph):
    def send(x, w, ends):
        edges = opdock.Graph.from_edges(ends[0], ends[1], num_nodes=x.shape[0])
        return graph.binary_reduce(edges, x, w, op="mul")

    def summed(x, w, ends):
        return torch.zeros_like(x).index_add(0, ends[1], x[ends[0]] * w)

    assert_serves_any_list(torch.compile(send, fullgraph=True, dynamic=True), expect=summed)


def test_a_saved_program_serves_every_list(graph):
    shapes = {0: ANY}, {0: ANY}, {1: ANY}
    program = torch.export.export(Layer(graph), draw(4, 8), dynamic_shapes=shapes)
    torch.export.save(program, file := io.BytesIO())
    assert_serves_any_list(torch.export.load(io.BytesIO(file.getvalue())).module())


@pytest.mark.filterwarnings("error:Dynamo")
def test_without_a_number_of_nodes_the_compiler_leaves_it_to_the_data(compiler):
    degrees = torch.compile(
        lambda ends: opdock.Graph.from_edges(*ends).in_degrees(), backend="eager"
    )
    assert degrees(torch.tensor([[0, 1], [1, 1]])).tolist() == [0, 2]
    assert degrees(torch.tensor([[0, 3], [1, 1]])).tolist() == [0, 2, 0, 0]


def test_a_graph_outlives_a_graph_break(compiler):
    def function(ends):
        return opdock.Graph.from_edges(ends[0], ends[1], 3).edges()

    ends = torch.tensor([[2, 0, 2], [1, 2, 0]])
    assert_close(torch.stack(torch.compile(function, backend="eager")(ends)), ends)
