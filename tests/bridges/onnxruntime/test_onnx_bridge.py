"""The bridge to ONNX Runtime, on models that `opdock.onnx` helps to build."""

import ctypes
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import opdock
import pytest
import scipy.sparse
from onnx_kit import as_tensor, declare, helper, model_of, nodes, onnx, runtime, session
from onnx_samples import SAMPLERS, assert_is_sample
from samples import built_plugins, draw_calls

PLUGINS = built_plugins()
RANDOM = opdock._native.OP_RANDOM
sparse, graph = opdock.load("sparse"), opdock.load("graph")
X = declare("x", "float64", [None, None])
A = scipy.sparse.csr_array([[0, 1.0, 2], [3, 0, 0]])


def test_the_declarations_are_those_of_onnx_runtime(headers):
    source = """
        #include <type_traits>
        #include <onnxruntime_c_api.h>
        #include "bridges/onnxruntime/api.h"

        template <class T, bool = std::is_enum_v<T>> struct Plain { using type = T; };
        template <class T> struct Plain<T, true> {
            static_assert(sizeof(T) == sizeof(int));
            using type = int;
        };
        template <class T> struct Plain<T *, false> { using type = typename Plain<T>::type *; };
        template <class R, class... A, bool N> struct Plain<R(A...) noexcept(N), false> {
            using type = typename Plain<R>::type(typename Plain<A>::type...);
        };
        #define SAME(theirs, ours, place, name) \\
            static_assert(offsetof(theirs, name) == place * sizeof(void *), #name); \\
            static_assert(std::is_same_v<Plain<decltype(theirs::name)>::type, \\
                                         decltype(ours::name)>, #name);
        #define FUNCTION(place, result, name, ...) SAME(OrtApi, OnnxApi, place, name)
        #define FIELD(theirs, ours, place, name) SAME(theirs, ours, place, name) \\
            static_assert(offsetof(theirs, name) == offsetof(ours, name));
        #define BASE(place, result, name, ...) FIELD(OrtApiBase, OnnxBase, place, name)
        #define OP(place, result, name, ...) FIELD(OrtCustomOp, OnnxOp, place, name)
        #define CONSTANT(ours, theirs, value) static_assert(int(theirs) == int(ours));
        #define DTYPE(ours, theirs, n) static_assert(ONNX_TENSOR_ELEMENT_DATA_TYPE_##theirs == n);
        FOR_EACH_ONNX_FUNCTION(FUNCTION)
        FOR_EACH_ONNX_BASE_FIELD(BASE)
        FOR_EACH_ONNX_OP_FIELD(OP)
        FOR_EACH_ONNX_CONSTANT(CONSTANT)
        FOR_EACH_ONNX_DTYPE(DTYPE)
    """
    folders = ["-I", Path(__file__).parents[3] / "host", "-isystem", headers]
    words = ["c++", "-std=c++20", "-fsyntax-only", *folders, "-x", "c++", "-"]
    subprocess.run(words, input=source, text=True, check=True)


def test_it_links_nothing_of_the_runtime(command):
    path = command("config", "--bridge", "onnxruntime").stdout.strip()
    assert os.path.samefile(path, opdock.get_bridge("onnxruntime"))
    symbols = subprocess.check_output(["nm", "-D", path], text=True).splitlines()
    exports = {line.split()[-1] for line in symbols if " T " in line or "Ort" in line}
    assert exports == {"RegisterCustomOps", "opdock_onnxruntime_attach"}
    dynamic = subprocess.check_output(["readelf", "-d", path], text=True)
    assert "NODELETE" in dynamic
    assert "libonnx" not in dynamic
    with pytest.raises(opdock.Error, match="there is no bridge"):
        opdock.get_bridge("../plugins/sparse")


# ---- Values --------------------------------------------------------------------------------------


def assert_serves(operator, call):
    """Dense inputs are the model's, of unknown sizes, and all others are constants."""
    attributes = call.attributes
    inputs = [call.inputs.get(each.name) for each in operator._descriptor.inputs]
    while inputs and inputs[-1] is None:
        inputs.pop()
    feed = {f"x{i}": x.values for i, x in enumerate(inputs) if getattr(x, "stype", "") == "dense"}
    declared = {name: declare(name, x.dtype, [None] * x.ndim) for name, x in feed.items()}
    binding = operator._binding(attributes)
    updated = [inputs[i] for i in binding.mutated if i < len(inputs) and inputs[i] is not None]
    names = [f"y{i}" for i in range(binding.num_results + len(updated))]
    given = [declared.get(f"x{i}", x) for i, x in enumerate(inputs)]
    part = nodes.make_node(operator, given, names, **attributes)
    model = model_of([*declared.values()], part)
    onnx.checker.check_model(model)
    arrays = dict(
        zip((y.name for y in model.graph.output), session(model).run(None, feed), strict=True)
    )
    if operator.__name__ in SAMPLERS:
        assert {each.dtype.name for each in arrays.values()} == {"int64"}
        assert_is_sample(call, [arrays[name] for name in names])
        return
    is_random = operator._descriptor.flags & RANDOM
    if operator.__name__.startswith("attention"):
        is_random = float(attributes.get("dropout", 0))
    expected = operator(*inputs, **attributes)
    expected = [] if expected is None else expected if isinstance(expected, tuple) else [expected]
    for result, wanted in zip(part.results, [*expected, *updated], strict=True):
        got, wanted = as_tensor(result, arrays), opdock.tensor(wanted)
        assert (got.stype, got.shape, got.dtype) == (wanted.stype, wanted.shape, wanted.dtype)
        if not is_random:
            np.testing.assert_array_equal(got.values, wanted.values)
            np.testing.assert_array_equal(got.to_numpy(), wanted.to_numpy())


@pytest.mark.parametrize(
    ("plugin", "operator"),
    [pytest.param(plugin, op, id=op.__qualname__) for plugin in PLUGINS for op in plugin],
)
def test_every_sample_gives_what_it_gives_in_numpy(plugin, operator):
    opdock.load(plugin.path)
    calls = draw_calls(plugin, operator, 2)
    assert calls
    for call in calls:
        assert_serves(operator, call)


def test_the_frozen_plugin(frozen):
    served = 0
    for operator in frozen:
        for call in draw_calls(frozen, operator, 2):
            assert_serves(operator, call)
            served += 1
    assert served >= 4


def test_a_random_operator_gets_a_new_key_in_each_run_and_node(examples):
    dropout = opdock.load(examples / "dropout.so").dropout
    parts = [nodes.make_node(dropout, [np.ones(200)], [name], rate=0.5) for name in "ab"]
    both = parts[1]._replace(results=parts[0].results + parts[1].results)
    running = session(model_of([], parts[0], both))
    masks = [mask for _ in range(50) for mask in running.run(None, {})]
    assert len({mask.tobytes() for mask in masks}) == 100
    assert set(np.unique(masks)) == {0, 2}
    assert np.mean(masks) == pytest.approx(1, abs=0.05)


def edge_model(dtype):
    src, dst = declare("src", dtype, [None]), declare("dst", dtype, [None])
    weights = declare("w", "float64", [None, 1])
    edges = nodes.make_graph_from_edges(src, dst, "g", "n", 4)
    edges.nodes.insert(0, helper.make_node("Shape", ["x"], ["n"], end=1))
    part = nodes.make_node(graph.binary_reduce, [*edges.results, X, weights], ["y"], op="mul")
    return session(model_of([src, dst, X, weights], edges, part))


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_an_edge_list_is_an_input(dtype):
    running, rng = edge_model(dtype), np.random.default_rng(0)
    for count in range(40):
        x, w = rng.normal(size=(1 + count % 7, 3)), rng.normal(size=(count, 1))
        src, dst = (rng.integers(n, size=count, dtype=dtype) for n in (len(x), 4))
        np.add.at(expected := np.zeros((4, 3)), dst, x[src] * w)
        np.testing.assert_allclose(running.run(None, dict(src=src, dst=dst, x=x, w=w))[0], expected)
    for wrong, message in [
        ({"src": src * 0 - 1}, r"src\[0\] is -1, but there are 5 sources"),
        ({"dst": dst * 0 + 4}, r"dst\[0\] is 4, but there are 4 destinations"),
        ({"dst": dst[1:]}, rf"dst must be {dtype}\[39\]"),
    ]:
        with pytest.raises(Exception, match=message):
            running.run(None, {"src": src, "dst": dst, "x": x, "w": w} | wrong)


def product(matrix=A, **options):
    return model_of([X], nodes.make_node(sparse.dot, [matrix, X], ["y"], **options))


@pytest.mark.parametrize("kind", [scipy.sparse.csr_array, scipy.sparse.csc_array])
def test_a_constant_matrix_with_no_entries(kind):
    [y] = session(product(kind((2, 3)))).run(None, {"x": np.ones((3, 1))})
    assert y.tolist() == [[0], [0]]


def test_many_threads_and_sessions_at_once():
    def serve(seed):
        rng = np.random.default_rng(seed)
        matrix = scipy.sparse.random_array((900, 700), density=0.05, format="csr", rng=rng)
        x = rng.normal(size=(700, 64))
        for _ in range(5):
            np.testing.assert_allclose(
                session(product(matrix), 3).run(None, {"x": x})[0], matrix @ x, atol=1e-12
            )
            np.testing.assert_allclose(shared.run(None, {"x": x[:3]})[0], A @ x[:3])

    shared = session(product(), 2)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(serve, range(8)))


def test_a_run_calls_no_python_and_starts_no_thread():
    matrix = scipy.sparse.random_array((2000, 700), density=0.05, format="csr", rng=0)
    running, calls, x = session(product(matrix), 2), [], np.ones((700, 64))
    threads = set(os.listdir("/proc/self/task"))
    sys.setprofile(lambda frame, event, arg: calls.append(frame.f_globals["__name__"]))
    try:
        running.run(None, {"x": x})
    finally:
        sys.setprofile(None)
    assert calls
    assert not [name for name in calls if name.startswith("opdock")]
    assert set(os.listdir("/proc/self/task")) <= threads


def test_a_node_for_a_gpu_runs_on_the_cpu_too():
    model = product()
    model.graph.node[-1].op_type = "GpuCall"
    np.testing.assert_array_equal(session(model).run(None, {"x": np.eye(3)})[0], A.toarray())


def test_sessions_leave_memory_flat():
    class Heap(ctypes.Structure):
        _fields_ = [("sizes", ctypes.c_size_t * 10)]

    def in_use():
        sizes = mallinfo().sizes
        return sizes[4] + sizes[7]

    def churn(count):
        for _ in range(count):
            session(model).run(None, {"x": np.eye(3)})
        return in_use()

    mallinfo, model = ctypes.CDLL(None).mallinfo2, product()
    mallinfo.restype = Heap
    count = int(os.environ.get("OPDOCK_TEST_SESSIONS", "500"))
    before = churn(100)
    grown = churn(count) - before
    print(f"{count} sessions grew the heap by {grown} bytes")
    assert grown < 32_000


# ---- Bad models ----------------------------------------------------------------------------------

NAME = f"sparse.dot {sparse.version} csr,dense->dense"


def with_name(name):
    model = product()
    model.graph.node[-1].attribute[0].CopyFrom(helper.make_attribute("name", name))
    return model


@pytest.mark.parametrize(
    ("name", "message"),
    [
        (7, "needs the attribute 'name'"),
        ("x" * 20000, "needs the attribute 'name'"),
        (b"\xff", "malformed"),
        (NAME + "\0", "zero byte"),
        (NAME.replace("sparse", str(sparse.path), 1), "expected plugin.operator"),
        (NAME.replace("sparse", "sparse.so", 1), "name of a file"),
        (NAME.replace("sparse", "absent", 1), "needs the plugin absent"),
        (NAME.replace("dot", "dott"), "dott"),
        (NAME.replace(sparse.version, "9.0.0"), r"needs version 9\.0\.0"),
        (NAME + " transpose_a=maybe", "transpose_a"),
        (NAME + " transpose_a=%FF", "transpose_a"),
        (NAME + " +local=" + sparse._library.build, "no saved model"),
        (
            NAME.replace("csr", "dense"),
            "calls for 2 inputs and 1 outputs, but the node has 5 and 1",
        ),
        ("edges", "calls for 3 inputs"),
        (f"optim.sgd_momentum {sparse.version} dense,dense,dense-> lr=1", r"needs \+copy"),
    ],
    ids=range(15),
)
def test_a_wrong_name_is_refused_as_the_model_loads(name, message):
    with pytest.raises(Exception, match=f"(?s)ONNXRuntimeError.*{message}"):
        session(with_name(name))


@pytest.mark.parametrize(
    "value",
    [1, 1.0, "true", [1], [1.0], onnx.numpy_helper.from_array(np.array(True))],
    ids=range(6),
)
def test_an_attribute_beside_the_name_is_refused(value):
    model = product()
    model.graph.node[-1].attribute.append(helper.make_attribute("transpose_a", value))
    with pytest.raises(
        Exception, match=r"sparse\.dot: the node has the ONNX attribute 'transpose_a'"
    ):
        session(model)


def with_constant(role, array):
    model = product()
    [node] = [each for each in model.graph.node if each.output[0] == f"y.lhs{role}"]
    node.attribute[0].t.CopyFrom(onnx.numpy_helper.from_array(array))
    return model


@pytest.mark.parametrize(
    ("role", "array", "message"),
    [
        (".indices", np.int32([1, 3, 0]), "cannot use its pattern"),
        (".indices", np.int32([2, 1, 0]), "cannot use its pattern"),
        (".indptr", np.int32([0, 9, 3]), "cannot use its pattern"),
        (".indptr", np.int32([0, 3]), "indptr has length 2"),
        (".indices", np.float32([1, 2, 0]), "a vector of int32 or int64"),
        (".carrier", np.ones((1, 2, 3), bool), "the carrier"),
    ],
)
def test_a_wrong_constant_pattern_is_refused_as_the_model_loads(role, array, message):
    with pytest.raises(Exception, match=f"ONNXRuntimeError.*sparse.dot: input 'lhs'.*{message}"):
        session(with_constant(role, array))


@pytest.mark.parametrize("array", [np.ones(2), np.array(["a"] * 3, object), np.ones((1,) * 12)])
def test_wrong_values_are_refused(array):
    with pytest.raises(Exception, match=r"ONNXRuntimeError.*sparse\.dot"):
        session(with_constant("", array)).run(None, {"x": np.eye(3)})


@pytest.mark.parametrize("dtype", ["uint8", "float32", "int64", "object"])
def test_the_declared_type_of_an_output_is_not_believed(dtype):
    model = product()
    model.graph.output[0].CopyFrom(declare("y", dtype, [None, None]))
    with pytest.raises(Exception, match="output 0 is float64, but the model declares"):
        session(model).run(None, {"x": np.ones((3, 5000))})


def test_the_declared_shape_of_an_output_is_not_believed():
    model, x = product(), np.ones((3, 5000))
    model.graph.output[0].CopyFrom(declare("y", "float64", [1, 1]))
    running = session(model)
    np.testing.assert_array_equal(running.run(None, {"x": x})[0], A @ x)
    binding = running.io_binding()
    binding.bind_cpu_input("x", x)
    binding.bind_ortvalue_output("y", runtime.OrtValue.ortvalue_from_numpy(np.zeros((1, 1))))
    with pytest.raises(Exception, match=r"(?i)shape"):
        running.run_with_iobinding(binding)


def test_an_absent_input_or_output_is_refused():
    model = product()
    model.graph.node[-1].input[1] = ""
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        session(model).run(None, {"x": np.eye(3)})
    ends = declare("ends", "int64", [None])
    part = nodes.make_graph_from_edges(ends, ends, "g", 2, 2)
    model = model_of([ends], part._replace(results=part.value_info[:1]))
    model.graph.node[-1].output[1] = ""
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        session(model).run(None, {"ends": np.int64([0, 1])})


def test_an_initialiser_that_a_run_overrides_is_checked_again():
    model = product()
    [node] = [each for each in model.graph.node if each.output[0] == "y.lhs.indices"]
    model.graph.initializer.append(
        onnx.numpy_helper.from_array(np.int32(A.indices), node.output[0])
    )
    model.graph.input.append(declare(node.output[0], "int32", [3]))
    model.graph.node.remove(node)
    running, feed = session(model), {"x": np.eye(3)}
    assert running.run(None, feed)[0].tolist() == A.toarray().tolist()
    moved = running.run(None, feed | {"y.lhs.indices": np.int32([0, 1, 2])})
    assert moved[0].tolist() == [[1, 2, 0], [0, 0, 3]]
    with pytest.raises(Exception, match="cannot use its pattern"):
        running.run(None, feed | {"y.lhs.indices": np.int32([0, 1, 3])})


def test_constant_values_are_frozen_unless_a_run_may_override_them(build):
    recall = opdock.load(build / "tests" / "python" / "remembering.so").recall
    x, feed = declare("x", "float64", [2]), {"x": np.zeros(2)}
    model = model_of([x], nodes.make_node(recall, [A, x], ["y"]))
    running = session(model)
    first, second = (running.run(None, feed)[0].tolist() for _ in range(2))
    assert first == second  # Each has the sum of the values, and the number of the entry's fill.
    assert first[0] == A.sum()

    [node] = [each for each in model.graph.node if each.output[0] == "y.a"]
    model.graph.initializer.append(onnx.numpy_helper.from_array(A.data, "y.a"))
    model.graph.input.append(declare("y.a", "float64", [3]))
    model.graph.node.remove(node)
    running = session(model)
    assert running.run(None, feed)[0][0] == A.sum()
    assert running.run(None, feed | {"y.a": np.ones(3)})[0][0] == 3


def test_the_helper_refuses_what_cannot_be_served(examples, frozen):
    stateful = opdock.load(examples / "gemm.so").gemm_stateful
    for operator, inputs, outputs, message in [
        (stateful.bind(), [X, X], ["y"], "gemm_stateful: has a state"),
        (sparse.dot, [A, "x"], ["y"], "give its ValueInfoProto"),
        (sparse.dot, [A, X], ["y", "z"], "names for 1 results"),
        (sparse.dot, [A, declare("x", "float64", None)], ["y"], "a type and a rank"),
        (sparse.dot, [A, declare("x", "float64", [7, 2])], ["y"], "sparse.dot"),
        (frozen.copy, [declare("x", "complex64", [2])], ["y"], "copy: .*complex64"),
    ]:
        with pytest.raises(opdock.Error, match=message):
            nodes.make_node(operator, inputs, outputs)


def test_a_result_keeps_the_doubt_about_its_order():
    unsorted = opdock.Tensor.from_coo(np.ones(3), [2, 0, 1], [0, 1, 2], (3, 3))
    [clipped] = nodes.make_node(sparse.clip, [unsorted], ["clipped"]).results
    softmax, logits = opdock.load("graph").edge_softmax, declare("logits", "float64", [3])
    for matrix, message in [
        (clipped, "order of its edges"),
        (clipped._replace(pattern=clipped.pattern[:2]), "bool array"),
    ]:
        with pytest.raises(opdock.Error, match=message):
            nodes.make_node(softmax, [matrix, logits], ["y"])
