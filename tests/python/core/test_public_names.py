"""The package's public names and signatures are those in public_names.txt.

Each line there is a promise. A release may add lines, or optional parameters at the end of one.
"""

import inspect
from pathlib import Path

import opdock
import pytest

PROMISED = Path(__file__).with_name("public_names.txt").read_text().splitlines()
OPTIONAL = "jax", "onnx", "pyg", "torch"

# What Python defines for every class, or the package for its own use.
NOT_PROMISED = {"__init__", "__repr__", "__getattr__", "__array__", "__torch_function__"}
NOT_PROMISED |= {"__annotate_func__"}


def signature(function):
    """Without annotations, whose spelling may change."""
    parameters = inspect.signature(function).parameters.values()
    return inspect.Signature([each.replace(annotation=each.empty) for each in parameters])


def members(instance):
    kind = type(instance)
    for name in dir(instance):
        owner = next((each for each in kind.__mro__ if name in vars(each)), kind)
        member = getattr(instance, name, None)
        if not owner.__module__.startswith("opdock") or isinstance(member, opdock.Operator):
            continue
        if inspect.ismethod(member) and (name[0] != "_" or name.endswith("__")):
            if name not in NOT_PROMISED:
                yield f"{kind.__name__}.{name}{signature(member)}"
        elif name[0] != "_":
            yield f"{kind.__name__}.{name}"


def surface(instances):
    for name in opdock.__all__:
        item = getattr(opdock, name)
        if not inspect.isclass(item):
            yield f"{name}{signature(item)}"
        elif issubclass(item, Exception):
            yield f"class {name}({item.__base__.__name__})"
        else:
            yield f"class {name}"
    yield f"Graph{signature(opdock.Graph)}"
    for instance in instances:
        yield from members(instance)


def test_no_name_comes_or_goes_unnoticed(sparse, matrix):
    instances = [opdock.Error(""), sparse, sparse.dot, opdock.tensor(matrix), opdock.Graph(matrix)]
    assert list(surface(instances)) == [x for x in PROMISED if x.split(".")[0] not in OPTIONAL]
    assert [x for x in dir(opdock) if x[0] != "_" and x not in OPTIONAL] == opdock.__all__
    assert opdock.__version__.startswith("1.")


@pytest.mark.parametrize("name", ["onnx", "pyg", "torch"])  # opdock.jax has no names.
def test_nor_does_one_of_an_optional_module(name):
    module = pytest.importorskip(f"opdock.{name}")
    items = {f"{name}.{each}": getattr(module, each) for each in module.__all__}
    found = [f"{k}{signature(item)}" if callable(item) else k for k, item in items.items()]
    assert found == [line for line in PROMISED if line.startswith(f"{name}.")]
