"""Makes models and sessions. Importing this skips a test file where ONNX Runtime is missing."""

import numpy as np
import opdock
import pytest

onnx = pytest.importorskip("onnx")
runtime = pytest.importorskip("onnxruntime")
nodes = pytest.importorskip("opdock.onnx")
helper = onnx.helper


def declare(name, dtype, shape):
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape
    )


def arrays_of(result):
    arrays = [result.values, *result.pattern] if isinstance(result, nodes.Sparse) else [result]
    return [each for each in arrays if each is not None]


def as_tensor(result, arrays):
    values, *pattern = (arrays[each.name] for each in arrays_of(result))
    if not pattern:
        return opdock.tensor(values)
    make = getattr(opdock.Tensor, f"from_{result.stype}".replace("row_sparse", "rows"))
    return make(values, *reversed(pattern[:-1]), pattern[-1].shape[1:])


def model_of(inputs, *parts):
    """Its outputs are the arrays of the last part's results."""
    outputs = {x.name: x for result in parts[-1].results for x in arrays_of(result)}
    graph = helper.make_graph(
        [node for part in parts for node in part.nodes],
        "test",
        inputs,
        outputs.values(),
        value_info=[x for part in parts for x in part.value_info if x.name not in outputs],
    )
    opsets = [helper.make_opsetid("", 18), nodes.OPSET]
    return helper.make_model(graph, opset_imports=opsets, ir_version=9)


def session(model, threads=1):
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    options.register_custom_ops_library(opdock.get_bridge("onnxruntime"))
    return runtime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
