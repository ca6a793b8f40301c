"""Operators as Python functions, on NumPy arrays."""

import array
import gc
import inspect
import pydoc
import shutil
import sys
import threading
import warnings

import numpy as np
import opdock
import pytest
from numpy.testing import assert_allclose, assert_array_equal


def python_functions_run_by(function):
    """Gives the result, and the names of the package's Python functions that ran."""
    names = []

    def note(frame, event, argument):
        if event == "call" and frame.f_globals["__name__"].startswith("opdock"):
            names.append(frame.f_code.co_name)

    sys.setprofile(note)
    try:
        return function(), names
    finally:
        sys.setprofile(None)


def twice(function, is_odd=False):
    """Python binds new attributes. After that, it sees only calls that have an odd input."""
    first, (second, names) = function(), python_functions_run_by(function)
    assert ("_call_normalised" in names) if is_odd else set(names) <= {"__call__"}
    assert type(first) is type(second)
    assert_array_equal(first, second)
    return second


def test_every_spelling_of_a_call_stays_in_the_extension(stranger, sparse, matrix):
    affine, x, out = stranger.affine, np.array([1.0, 2.0]), np.empty(2)
    for call in [
        lambda: affine(x, lambda_=2),
        lambda: affine.__call__(x, lambda_=2),
        lambda: affine(lambda_=2, bias=None, in_=x),
        lambda: affine(x, lambda_=2, shifts=[3, -3]),
        lambda: affine(x, lambda_=2, shifts=(np.int64(3), -3)),
        lambda: affine(x, lambda_=np.float32(2), twice=np.False_),
        lambda: affine(x, lambda_=2, out=out),
    ]:
        assert_array_equal(twice(call), [2, 4])
    prepared = opdock.tensor(matrix)
    assert_allclose(twice(lambda: sparse.dot(rhs=np.ones(5), lhs=prepared)), matrix.sum(1))


def test_a_tensor_notices_a_change_to_the_description_of_its_values(sparse, stranger):
    tensor, x = opdock.Tensor.from_coo([1.0, 2.0], [0, 0], [0, 1], (1, 2)), np.ones(2)
    assert twice(lambda: sparse.dot(tensor, x)) == 3
    twice(lambda: stranger.increment(tensor))
    assert sparse.dot(tensor, x) == 7
    tensor.values.flags.writeable = False
    with pytest.raises(opdock.Error, match="read-only"):
        stranger.increment(tensor)
    tensor.values.flags.writeable = True
    tensor.values.resize(1, refcheck=False)
    with pytest.raises(opdock.Error, match=r"sparse\.dot: lhs"):
        sparse.dot(tensor, x)


def test_a_binding_is_found_only_by_the_values_that_it_was_made_with(stranger):
    shifts, x = [1, 2], np.zeros(1)
    for last in 2, 5, 2:
        shifts[1] = last
        assert twice(lambda: stranger.affine(x, lambda_=0, shifts=shifts)) == 1 + last
    for factor in np.float32(0.1), np.float64(0.1), np.float32(0.2), np.array(0.3), np.array([0.4]):
        assert stranger.affine(x + 1, lambda_=factor) == float(factor.item())


def test_signature_follows_the_descriptor(stranger, sparse):
    assert str(inspect.signature(stranger.affine)) == (
        "(in_, bias=None, *, lambda_: float, shifts: list[int] = [1, -1], sign: str = 'plus', "
        "twice: bool = False, label: str = None, out=None)"
    )
    assert (
        str(inspect.signature(stranger.affine.bind(lambda_=1))) == "(in_, bias=None, *, out=None)"
    )
    assert str(inspect.signature(stranger.total)) == "(data, *more_inputs, out=None, **attributes)"
    assert "sparse_grad" in inspect.signature(sparse.dot).parameters


def test_help_and_completion(stranger):
    text = pydoc.render_doc(stranger.affine)
    for part in ["Scales and shifts.", "in_: What to scale.", "(in [0,inf)): The factor."]:
        assert part in text
    assert "affine: Scales and shifts.\n" in stranger.__doc__
    assert {"affine", "powers", "total"} <= set(dir(stranger))
    assert (stranger.name, stranger.version) == ("stranger", "0.3.0")
    assert stranger["affine"] is stranger.affine is next(iter(stranger))


def test_unknown_operator(stranger):
    assert not hasattr(stranger, "afine")
    with pytest.raises(opdock.Error, match=r"afine.*affine"):
        stranger.afine()


def test_every_attribute_type(stranger):
    x = np.array([1.0, 2.0])
    affine = stranger.affine
    assert_array_equal(twice(lambda: affine(x, lambda_=2)), [2, 4])
    assert_array_equal(twice(lambda: affine(x, lambda_=0.1, sign="minus")), [-0.1, -0.2])
    assert_array_equal(affine(x, lambda_=np.float32(0.5), twice=np.True_), [1, 2])
    assert_array_equal(affine(x, lambda_=1, shifts=np.array([3, 4])), [8, 9])
    assert_array_equal(affine(x, lambda_=1, shifts=(), label="é=,"), [5, 6])
    assert_array_equal(affine(x, lambda_=1, label=None, shifts=None), [1, 2])
    assert_array_equal(affine(bias=[10.0], in_=x, **{"lambda": 1}), [11, 12])
    assert_array_equal(twice(lambda: affine(x, None, lambda_=1)), x)


def test_equal_values_of_other_types_do_not_share_a_binding(stranger):
    x = np.ones(1)
    twice(lambda: stranger.affine(x, lambda_=1))
    with pytest.raises(opdock.Error, match="lambda"):
        stranger.affine(x, lambda_=True)
    rate = np.array(2.0)
    assert stranger.affine(x, lambda_=rate) == 2
    rate[...] = 3
    assert stranger.affine(x, lambda_=rate) == 3


@pytest.mark.parametrize(
    ("inputs", "keywords", "cause"),
    [
        ([[1.0]], {}, "lambda"),
        ([[1.0]], {"lambda_": -1}, r"\[0,inf\)"),
        ([[1.0]], {"lambda_": 1, "twise": True}, "twise.*twice"),
        ([[1.0]], {"lambda_": 1, "twise": None}, "twise"),
        ([[1.0]], {"lambda_": 1, "sign": "up"}, "plus.*minus"),
        ([[1.0]], {"lambda_": 1, "label": "a\0b"}, "cannot be passed"),
        ([[1.0]], {"lambda_": 1, "label": "\ud800"}, "cannot be passed"),
        ([[1.0]], {"lambda_": 1, "in_": [1.0]}, "both by position and by name"),
        ([[1.0]], {"lambda_": 1, "sparse_grad": "bias"}, "there are none"),
        ([], {"lambda_": 1}, r"\bin\b"),
        ([[1.0]] * 100, {"lambda_": 1}, "takes 2 inputs"),
        ([np.ones(2, np.int32)], {"lambda_": 1}, "int32"),
        (["text"], {"lambda_": 1}, "in: expected an array.*str"),
        ([[[1.0], [1.0, 2.0]]], {"lambda_": 1}, "in: "),
        ([np.ones(2, np.longdouble)], {"lambda_": 1}, "up to 64 bits"),
        ([np.ma.array([1.0], mask=[True])], {"lambda_": 1}, "mask"),
        ([np.ones((1,) * 9)], {"lambda_": 1}, "in: .*9"),
        ([np.ones(1), np.ones(1, np.float32)], {"lambda_": 1}, "cast bias to float64"),
    ],
)
def test_bad_calls_name_the_operator_and_the_cause(stranger, inputs, keywords, cause):
    for _ in range(2):
        with pytest.raises(opdock.Error, match=rf"(?s)^stranger\.affine: .*{cause}"):
            stranger.affine(*inputs, **keywords)


def test_a_failing_kernel(stranger):
    for _ in range(2):
        with pytest.raises(opdock.Error, match=r"stranger\.refuse: no caf. today") as caught:
            stranger.refuse(np.ones(1))
        assert caught.value.code == 1


class OnlyDLPack:
    def __init__(self, source):
        self.__dlpack__, self.__dlpack_device__ = source.__dlpack__, source.__dlpack_device__


LAYOUTS = {
    "transposed": lambda x: x.T,
    "strided": lambda x: x[::2, 1::3],
    "reversed": lambda x: x[::-1, ::-1],
    "broadcast": lambda x: np.broadcast_to(x[0], (3, 2, 6)),
    "read-only": lambda x: np.frombuffer(x.tobytes()),
    "misaligned": lambda x: np.frombuffer(b"." + x.tobytes(), offset=1),
    "big-endian": lambda x: x.astype(">f8"),
    "field": lambda x: np.rec.fromarrays([x.astype("i1"), x])["f1"],
    "scalar": lambda x: x[0, 0],
    "rank 0": lambda x: np.array(x[0, 1]),
    "empty": lambda x: x[:0],
    "list": lambda x: x.tolist(),
    "buffer": lambda x: array.array("d", x[0]),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout(relu, rng, layout):
    x = LAYOUTS[layout](rng.normal(size=(4, 6)))
    y = twice(lambda: relu(x), is_odd=type(x) is not np.ndarray or not x.dtype.isnative)
    assert (type(y), y.shape) == (np.ndarray, np.shape(x))
    assert_array_equal(y, np.maximum(x, 0))


def test_values_cross_without_a_copy(stranger):
    x = np.zeros(3)
    assert stranger.increment(x) is None
    stranger.increment(memoryview(x))
    assert_array_equal(stranger.affine(OnlyDLPack(x), lambda_=1), [2, 2, 2])


@pytest.mark.parametrize("layout", ["strided", "read-only", "big-endian", "scalar", "list"])
def test_an_update_that_would_be_lost_is_refused(stranger, layout):
    with pytest.raises(opdock.Error, match=r"stranger\.increment: .*x"):
        stranger.increment(LAYOUTS[layout](np.zeros((4, 6))))


def test_out(relu, stranger):
    x, out = np.array([-1.0, 2.0]), np.empty(2)
    for _ in range(2):
        out[:] = np.nan
        assert stranger.affine(x, out=out, lambda_=2, label=None) is out
        assert_array_equal(out, [-2, 4])
        assert_array_equal(relu(x, out=None), [0, 2])
    square, cube = stranger.powers(x, out=(None, out))
    assert cube is out
    assert_array_equal([square, cube], [[1, 4], [-1, 8]])


def test_bad_out(relu):
    x = np.ones(4)
    frozen = np.frombuffer(bytes(32))
    for out in [x, np.ones(3), np.ones(4, "f4"), np.ones(8)[::2], frozen, [0.0] * 4, (x, x), ()]:
        with pytest.raises(opdock.Error, match=r"^relu\.relu: "):
            relu(x, out=out)


def test_vjp(stranger, rng):
    x, a, b = rng.normal(size=(3, 4))
    (square, cube), pullback = stranger.powers.vjp(x)
    assert_allclose([square, cube], [x**2, x**3])
    assert_allclose(pullback(a, b), [2 * x * a + 3 * x**2 * b])
    assert_allclose(pullback((None, b)), [3 * x**2 * b])
    for wrong in [(a,), (a, b[:2]), (a, b.astype("f4")), (a, "text")]:
        with pytest.raises(opdock.Error, match=r"^stranger\.powers: "):
            pullback(*wrong)


def test_a_pullback_survives_changes_to_its_arrays(relu):
    x = np.array([-1.0, 2.0, 3.0, -4.0])
    y, pullback = relu.vjp(x)
    x.resize((2, 2))
    del x, y
    gc.collect()
    assert_array_equal(pullback(np.ones(4))[0], [0, 1, 1, 0])


def test_text_attributes_set_the_arity(stranger):
    x = np.array([1.0, 2.0])
    assert_array_equal(twice(lambda: stranger.total(x, x, 2 * x, num_args=3)), [4, 8])
    assert_array_equal(stranger.total(data=x), x)
    assert_array_equal(stranger.total.vjp(x, x, num_args=2)[1](x), [x, x])
    with pytest.raises(opdock.Error, match=r"got kernel=\(3, True\)"):
        stranger.total(x, kernel=(3, True))
    with pytest.raises(opdock.Error, match="takes 2 inputs"):
        stranger.total(x, x, x, num_args=2)


def test_only_a_bound_operator_keeps_state(stranger):
    x = np.zeros(1)
    first, second = stranger.count.bind(), stranger.count.bind()
    calls = [first, first, stranger.count, second, first, stranger.count]
    assert [call(x)[0] for call in calls] == [1, 2, 1, 1, 3, 1]


def test_bind(stranger):
    triple = stranger.affine.bind(lambda_=3)
    assert twice(lambda: triple(np.ones(1))) == 3
    assert triple.bind(sign="minus")(np.ones(1)) == -3
    with pytest.raises(opdock.Error, match="bound operator takes no attributes"):
        triple(np.ones(1), twice=True)
    with pytest.raises(opdock.Error, match="lambda"):
        stranger.affine.bind()


def test_fallback_is_opt_in_and_warns_once(examples, matrix):
    relu = opdock.load(examples / "relu.so").relu
    with pytest.raises(opdock.Error, match="dense->dense"):
        relu(matrix)
    with pytest.warns(opdock.FallbackWarning, match="relu.*csr") as caught:
        y = relu(matrix, fallback=True)
    assert caught[0].filename == __file__
    assert_array_equal(opdock.tensor(y).to_numpy(), np.maximum(matrix.toarray(), 0))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        relu(matrix, fallback=True)


def test_seed(dropout):
    x = np.ones(200)
    opdock.set_seed(5)
    first, second = dropout(x), dropout(x)
    opdock.set_seed(5)
    y, pullback = dropout.vjp(x)
    assert_array_equal(y, first)
    assert_array_equal(pullback(x)[0], first)
    assert not np.array_equal(first, second)


def test_the_gil_is_released(stranger):
    def answer(flags):
        while not flags[0]:
            threading.Event().wait(0.001)
        flags[1] = 1

    for flags in np.zeros((2, 2)):
        thread = threading.Thread(target=answer, args=[flags])
        thread.start()
        assert stranger.handshake(flags) is None
        thread.join()


def test_thread_count(stranger):
    before = opdock.get_num_threads()
    try:
        for count in (1, 2):
            opdock.set_num_threads(count)
            assert len(set(stranger.threads(np.zeros(8)))) == count
        for count in (0, 2**40):
            with pytest.raises(opdock.Error, match="1 to 1024"):
                opdock.set_num_threads(count)
    finally:
        opdock.set_num_threads(before)


def test_loading(examples, tmp_path, monkeypatch):
    shutil.copy(examples / "relu.so", tmp_path / "mine")
    monkeypatch.chdir(tmp_path)
    assert opdock.load(tmp_path / "mine").path == opdock.load("./mine").path == tmp_path / "mine"
    (tmp_path / "junk.so").write_text("junk")
    for name in ["mine", "absent.so", "junk.so"]:
        with pytest.raises(opdock.Error, match=name):
            opdock.load(name)


def test_results_outlive_their_plugin_and_torch_is_never_imported(script, examples):
    source = """
        import gc, sys, numpy, opdock
        relu = opdock.load(sys.argv[1]).relu
        kept, pullback = relu(numpy.ones(3)), relu.vjp(numpy.ones(3))[1]
        del relu
        gc.collect()
        print(kept.sum(), pullback(kept)[0].sum(), {"torch", "scipy"} & set(sys.modules))
    """
    assert script(source, examples / "relu.so") == "3.0 3.0 set()\n"


def test_check(examples, stranger):
    assert "relu" in opdock.check(
        opdock.load(examples / "relu.so"), samples=["x=float64[3]"], seed=1
    )
    with pytest.raises(opdock.Error, match=r"no caf. today"):
        opdock.check(stranger, op="refuse")
