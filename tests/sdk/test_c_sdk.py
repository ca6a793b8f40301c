"""The C headers: operators from any file, and one source for each dtype and instruction set."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import opdock
import pytest
from numpy.testing import assert_array_equal

HERE = Path(__file__).parent
STRICT = "-Wall -Wextra -Wpedantic -Wshadow -Werror"


@pytest.fixture(scope="module")
def compile_with(command):
    flags = shlex.split(command("config", "--cflags").stdout)

    def run(line, *arguments, fails=False, **options):
        if not shutil.which(compiler := line.split()[0]):
            pytest.skip(f"{compiler} is not installed")
        known = [flag for flag in flags if compiler != "tcc" or flag.startswith("-I")]
        words = [*line.split(), "-shared", "-fPIC", *known, *arguments]
        done = subprocess.run(words, capture_output=True, text=True, check=False, **options)
        assert bool(done.returncode) == fails, done.stderr
        return done.stderr

    return run


# ---- Operators from any file --------------------------------------------------------------------


@pytest.mark.parametrize(
    "line",
    [
        f"gcc -O2 {STRICT}",
        "gcc -O2 -flto -fdata-sections -Wl,--gc-sections",
        f"clang -O2 -fdata-sections -Wl,--gc-sections {STRICT}",
        f"g++ -std=c++20 -x c++ {STRICT}",
        "tcc",
    ],
)
def test_the_linker_lists_operators_in_order(compile_with, command, tmp_path, line):
    path = tmp_path / "two_files.so"
    compile_with(line, HERE / "two_files.c", HERE / "second_file.c", "-o", path)
    listed = re.findall(r"\b(minus|zero_minus|flip|echo)\(", command("inspect", path).stdout)
    assert list(dict.fromkeys(listed)) == ["minus", "zero_minus", "flip", "echo"]
    plugin, x = opdock.load(path), np.arange(3.0)
    assert_array_equal(plugin.zero_minus(x), -x)
    echoed = plugin.echo(x, flag=True, whole=-7, real=0.5, mode="fast", text="abc", list=[4, 9])
    assert echoed.tolist() == [1, -7, 0.5, 1, 3, 9]


def test_an_attribute_of_no_known_type_does_not_compile(compile_with):
    source = (HERE / "second_file.c").read_text().replace("double real", "float real")
    for line in "gcc -x c", "clang -x c", "g++ -std=c++20 -x c++":
        errors = compile_with(f"{line} -fsyntax-only -", input=source, fails=True)
        assert re.search(r"error: .*an attribute must be .*a double \(not a float\)", errors)


FORMULA = """
#define OPDOCK_DTYPES int32
#include <opdock/kernel.h>
#if OPDOCK_ONCE
typedef struct Attrs { double gain; } Attrs;
#endif
OPDOCK_FORMULA_WITH(forward, (Attrs, gain), (x), gain * x);
OPDOCK_OP("amplify(x: T[...], gain: float) -> y: T[...]", OPDOCK_ATTRS(Attrs, gain),
          OPDOCK_KERNELS({OPDOCK_VARIANTS, .forward = forward}));
OPDOCK_DEFINE_PLUGIN("amplify", "1.0.0", "Amplifies.");
#include OPDOCK_NEXT_VARIANT
"""


def test_an_attribute_keeps_its_fraction_and_needs_its_struct(compile_with, tmp_path):
    def load(source):
        (tmp_path / "amplify.c").write_text(source)
        compile_with(f"cc {STRICT}", tmp_path / "amplify.c", "-o", tmp_path / "amplify.so")
        return opdock.load(tmp_path / "amplify.so")

    assert load(FORMULA).amplify(np.int32([2, 10]), gain=1.5).tolist() == [3, 15]
    bare = FORMULA.replace("OPDOCK_ATTRS(Attrs, gain),", "")
    with pytest.raises(opdock.Error, match=r"'gain'.*add OPDOCK_ATTRS"):
        load(bare.replace("_WITH(forward, (Attrs, gain), (x), gain * x", "(forward, (x), x"))
    other = FORMULA.replace("double gain;", "double gain, bias;").replace("gain: ", "bias: ")
    other = other.replace("OPDOCK_ATTRS(Attrs, gain)", "OPDOCK_ATTRS(Attrs, bias)")
    for source in bare.replace(", gain: float", ""), other:
        with pytest.raises(opdock.Error, match=r"'forward' reads .*OPDOCK_ATTRS\(Attrs, gain\)"):
            load(source)


# ---- One source ---------------------------------------------------------------------------------


@pytest.fixture(
    scope="module",
    params=[
        f"gcc -O2 {STRICT}",
        "gcc -O3 -U__FILE_NAME__ -Wno-builtin-macro-redefined",  # as gcc 10 and 11 are
        f"clang++ -O2 -std=c++20 -x c++ {STRICT}",
    ],
)
def kernels(request, compile_with, tmp_path_factory):
    path = tmp_path_factory.mktemp("kernels") / "kernels.so"
    compile_with(request.param, "sdk/kernels.c", "-o", path, cwd=HERE.parent)
    return opdock.load(path)


@pytest.mark.parametrize("dtype", ["float16", "float32", "int32"])
def test_formulas_are_computed_as_written(kernels, dtype):
    rng = np.random.default_rng(1)
    wide = "int64" if dtype == "int32" else "float32"
    for size in [0, 1, 2, 15, 256, 257, 70_001]:
        x, y, dz = (rng.normal(0, 9, size).astype(dtype) for _ in range(3))
        a, b, dc = x.astype(wide), y.astype(wide), dz.astype(wide)
        assert_array_equal(kernels.mix(x, y, gain=3), (a * b + 3 * a).astype(dtype))
        if dtype != "int32":
            dx, dy = kernels.mix.vjp(x, y, gain=3)[1](dz)
            assert_array_equal(dx, ((3 + b) * dc).astype(dtype))
            assert_array_equal(dy, (a * dc).astype(dtype))


def test_formulas_refuse_tensors_that_they_would_misread(kernels):
    x = np.ones(8, "float32")
    assert kernels.misfit(x, x, gain=1).tolist() == [2] * 8
    half = x.astype("float16")
    for first, second in [(x, x[:4]), (x[::2], x[:4]), (half, x), (half[:1], x[:1]), (x[:1], x)]:
        with pytest.raises(opdock.Error, match="dense, compact and of one size, with the dtype T"):
            kernels.misfit(first, second, gain=1)


def test_formulas_refuse_to_read_values_that_are_not_there(kernels):
    x = np.ones(3, "float32")
    y, pullback = kernels.forgetful.vjp(x, x, gain=1)
    assert y.tolist() == [2] * 3
    with pytest.raises(opdock.Error, match="a formula reads 'x', which has no values"):
        pullback(x)
    for part in x, x[:1]:
        with pytest.raises(opdock.Error, match="a formula reads 'y', which has no values"):
            kernels.forgetful(part, gain=1)
    assert kernels.forgetful(x[:0], x[:0], gain=1).shape == (0,)


def test_formulas_run_only_on_values_that_were_given(kernels):
    """A division by zero would end the process."""
    for size in range(1, 35):
        x = np.arange(1, size + 1, dtype="int32")
        assert_array_equal(kernels.share(x), 720 // x)


@pytest.mark.parametrize("dtype", ["float16", "float32", "int32"])
def test_a_loop_sums_strided_rows_in_the_wider_type(kernels, dtype):
    x = np.random.default_rng(2).integers(0, 9, (37, 3001)).astype(dtype)
    for view in [x, x.T, x[::-2, ::-3], x[:, :0]]:
        assert_array_equal(kernels.row_sums(view), view.sum(1, "float64").astype(dtype))


def test_a_call_runs_the_variant_for_its_dtype_and_instruction_set(kernels):
    size, built_for, allowed = kernels.variant(np.ones(1, "float16"))
    assert (size, built_for) == (2, allowed)
    program = (
        "import opdock, numpy, sys; print(opdock.load(sys.argv[1]).variant(numpy.ones(1, 'f')))"
    )
    capped = {**os.environ, "OPDOCK_ISA": "baseline"}
    words = [sys.executable, "-c", program, kernels.path]
    assert subprocess.check_output(words, env=capped, text=True) == "[4 0 0]\n"
    with pytest.raises(opdock.Error, match=r"built for float16\|float32\|int32, and the call's T"):
        kernels.variant(np.ones(1))


# ---- What does not compile ----------------------------------------------------------------------

SOURCE = """#define OPDOCK_DTYPES {dtypes}
#include <opdock/kernel.h>
{code}
{end}
"""
END = "#include OPDOCK_NEXT_VARIANT"
DOUBLING = "OPDOCK_HOOK(f) { T *y = call->outputs[0]->data; y[0] *= 2; return OPDOCK_OK; }"
OPERATOR = 'OPDOCK_OP("f(x: T[...]) -> y: T[...]", OPDOCK_KERNELS({.forward = f}));'
ONCE = "#if OPDOCK_ONCE\n{}\n#endif"
SHORTLY = r"\A(?=(.*\n){1,30}\Z)(.|\n)*must_end_with_include_OPDOCK_NEXT_VARIANT"


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize(
    ("dtypes", "code", "end", "message"),
    [
        ("float32, bfloat16", DOUBLING, END, r"bad\.c:3:\d+: error: invalid operands"),
        ("float32", "OPDOCK_FORMULA(f, (x),\n z);", END, r"bad\.c:4:2: error: .*undeclared"),
        ("float32", "OPDOCK_GRADIENTS(f, (x, dy), dy);", END, "the output and its gradient"),
        ("float32", "void f(double *x) { opdock_load(x, 1); }", END, r"(?s)bad\.c:3:.*opdock_load"),
        ("float32, complex64", "", END, "OPDOCK_DTYPES may list"),
        ("float32, int8", ONCE.format("struct S { Acc sum; };"), END, "read once.*cannot use T"),
        ("float32", ONCE.format("enum { WIDTH = LANES };"), END, "read once.*cannot use T"),
        ("int8", ONCE.format(DOUBLING + OPERATOR), END, "read once.*cannot use T"),
        ("float16, int8", "OPDOCK_FORMULA(f, (x), x);" + OPERATOR, "", SHORTLY),
    ],
)
def test_a_mistake_is_named(compile_with, tmp_path, compiler, dtypes, code, end, message):
    (tmp_path / "bad.c").write_text(SOURCE.format(dtypes=dtypes, code=code, end=end))
    assert re.search(message, compile_with(compiler, "bad.c", cwd=tmp_path, fails=True))


def test_every_dtype_has_its_types(compile_with, tmp_path):
    dtypes = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
    dtypes = ", ".join([*dtypes, "float16", "bfloat16", "float32", "float64"])
    code = """_Static_assert(sizeof(T) == OPDOCK_DTYPE_BYTES(OPDOCK_DTYPE), "");
        _Static_assert(sizeof(Acc) >= sizeof(T) && LANES * sizeof(Acc) == 16 << OPDOCK_ISA, "");
        OPDOCK_FORMULA(f, (x), x + 1);
        OPDOCK_OP("f(x: T[...]) -> y: T[...]", OPDOCK_KERNELS({OPDOCK_VARIANTS, .forward = f}));"""
    (tmp_path / "all.c").write_text(SOURCE.format(dtypes=dtypes, code=code, end=END))
    assert compile_with(f"cc -fsyntax-only {STRICT}", tmp_path / "all.c") == ""


# ---- The example --------------------------------------------------------------------------------


def test_relu_is_at_most_15_lines():
    assert len((HERE / "../../example_ops/relu.c").read_text().splitlines()) <= 15


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_relu_is_torchs(examples, dtype):
    torch = pytest.importorskip("torch")
    relu, dtype = opdock.load(examples / "relu.so").relu, getattr(torch, dtype)
    halves = torch.arange(-(2**15), 2**15).short()
    x = torch.cat([halves.view(torch.float16).to(dtype), halves.view(torch.bfloat16).to(dtype)])
    for part in [x, x[5:6], x[-1:]]:
        torch.testing.assert_close(relu(part), part.relu(), rtol=0, atol=0, equal_nan=True)
    x = x[~x.isnan()].requires_grad_()
    dy = x.detach().flip(0)
    assert torch.equal(*(torch.autograd.grad(f(x), x, dy)[0] for f in (relu, torch.relu)))
