"""Compiles and exports functions. Importing this skips a test file where torch is missing."""

import io

import pytest

torch = pytest.importorskip("torch")


class Compiler:
    """Counts graphs. By default it goes through AOTAutograd as Inductor does, but builds no C++."""

    def __init__(self, backend="aot_eager"):
        self.backend, self.graphs = backend, 0

    def __call__(self, function, **options):
        def backend(graph, inputs):
            compiled = torch._dynamo.lookup_backend(self.backend)(graph, inputs)
            self.graphs += 1
            return compiled

        return torch.compile(function, fullgraph=True, backend=backend, **options)


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *arguments):
        return self.function(*arguments)


def reloaded(program):
    torch.export.save(program, file := io.BytesIO())
    return torch.export.load(io.BytesIO(file.getvalue())).module()
