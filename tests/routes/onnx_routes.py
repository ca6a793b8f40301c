"""The routes through ONNX Runtime, as docs/use/onnx.md describes them. They have no gradients."""

import ctypes
from dataclasses import replace

import numpy as np
import opdock
from onnx_kit import as_tensor, declare, helper, model_of, nodes, runtime, session
from route_cases import Outcome, converted, limit, values_of
from torch_kit import Function, torch
from torch_routes import as_module, from_numpy


def serve(case, model):
    """Gives a function from the model's inputs to its outputs by name, and the key that it drew."""
    drawn = {node.output[0] for node in model.graph.node if node.op_type == "RandomUniform"}
    keys = [node.output[0] for node in model.graph.node if drawn & {*node.input}]
    model.graph.output.extend(declare(name, "int64", [1]) for name in keys)
    running = session(model, case.random.choice([1, 2]))

    def run(feed):
        names = [each.name for each in running.get_outputs()]
        given = {name: to_value(x) for name, x in feed.items()}
        found = map(from_value, running.run_with_ort_values(names, given))
        arrays = dict(zip(names, found, strict=True))
        return arrays, int(arrays.pop(keys[0])[0]) if keys else None

    return run


# ONNX Runtime's own conversions from and to NumPy lack bfloat16.


def to_value(array):
    code = helper.np_dtype_to_tensor_dtype(array.dtype)
    return runtime.OrtValue.ortvalue_from_numpy_with_onnx_type(array.copy(), code)


def from_value(value):
    dtype, shape = helper.tensor_dtype_to_np_dtype(value.element_type()), value.shape()
    size = int(np.prod(shape)) * dtype.itemsize
    data = ctypes.string_at(value.data_ptr(), size) if size else b""
    return np.frombuffer(data, dtype).reshape(shape).copy()


def has_complex(case):
    return any("complex" in str(getattr(x, "dtype", "")) for x in case.first.inputs.values())


def arrays_of_matrix(name, x):
    pattern = {"indptr": x.indptr, "indices": x.indices, "carrier": np.empty((0, *x.shape), bool)}
    return {name: x.values} | {f"{name}.{k}": a for k, a in pattern.items() if a is not None}


def feed_of(case, call):
    """A graph that is an input of the model is a list of edges, with the numbers of nodes."""
    feed = {}
    for name, x in call.inputs.items():
        if isinstance(x, np.ndarray):
            feed[name] = x
        elif name not in case.held and isinstance(x, opdock.Tensor):
            feed |= arrays_of_matrix(name, x)
        elif name not in case.held:
            arrays = *x.edges(), np.int64([x.num_src]), np.int64([x.num_dst])
            feed |= {f"{name}.{k}": a for k, a in zip("uvmn", arrays, strict=True)}
    return feed


def by_hand(case):
    case.fix_attributes()
    first, is_sized = case.first, case.one_in(3)
    declared = {
        name: declare(name, x.dtype, x.shape if is_sized else [None] * x.ndim)
        for name, x in feed_of(case, first).items()
    }
    before, operands = [], declared | case.held
    for name, x in first.inputs.items():
        own = [each for label, each in declared.items() if label.startswith(f"{name}.")]
        if own and isinstance(x, opdock.Tensor):
            operands[name] = nodes.Sparse(x.stype, declared[name], (*own,))
        elif own:
            counts = (each.name for each in own[2:])
            before.append(nodes.make_graph_from_edges(*own[:2], f"{name}_sorted", *counts))
            [operands[name]] = before[-1].results
    inputs = [operands.get(each.name) for each in case.operator._descriptor.inputs]
    count = len(case.plain(first).results)
    names = [f"y{i}" for i in range(count + len(case.mutated))]
    operator = case.operator.bind(**first.attributes) if case.is_bound else case.operator
    with limit(case.has_state, "has a state"), limit(has_complex(case), "ONNX Runtime has no"):
        part = nodes.make_node(operator, inputs, names, **{} if case.is_bound else first.attributes)
    run = serve(case, model_of([*declared.values()], *before, part))

    for call in case.calls[: 2 if is_sized else 3]:
        arrays, key = run(feed_of(case, call))
        found = [as_tensor(result, arrays) for result in part.results]
        updated = dict(zip(case.mutated, found[count:], strict=True))
        # A matrix that the model holds is frozen, with the first call's values.
        call = replace(call, inputs=call.inputs | case.held)
        expected = case.plain(call, key, frozen=bool(case.held))
        case.compare(Outcome(found[:count], updated, None), expected)


def from_torch(case):
    case.hold_patterns()
    module, names = as_module(case), [*case.arguments(case.first)]

    def flat(*values):
        arguments = {name: x.clone() for name, x in zip(names, values, strict=True)}
        return (*map(values_of, module(arguments)), *(arguments[name] for name in case.mutated))

    example = (*converted(case.arguments(case.first), from_numpy).values(),)
    with limit(case.has_state, "has a state"), limit(has_complex(case), "ONNX Runtime has no"):
        program = torch.onnx.export(Function(flat).eval(), example, dynamo=True, verbose=False)
    model = program.model_proto
    labels, run = [each.name for each in model.graph.input], serve(case, model)
    for call in case.calls[:2]:
        arrays, key = run(dict(zip(labels, case.arguments(call).values(), strict=True)))
        expected, found = case.plain(call, key), [*arrays.values()]
        count = len(expected.results)
        updated = dict(zip(case.mutated, found[count:], strict=True))
        only_values = expected._replace(results=[*map(values_of, expected.results)])
        case.compare(Outcome(found[:count], updated, None), only_values)
