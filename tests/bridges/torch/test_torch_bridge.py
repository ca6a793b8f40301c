"""The bridge to torch: its declarations, how it is loaded, and its operators."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")

HERE = Path(__file__).parent
HAS_SHIM = torch.__version__ >= "2.10"
needs_shim = pytest.mark.skipif(not HAS_SHIM, reason="the bridge needs torch 2.10")


@pytest.fixture
def python(build, examples):
    """Runs a new interpreter, in which the bridge's path is $BRIDGE."""
    environment = {
        **os.environ,
        "BRIDGE": str(build / "host/opdock/bridges/torch.so"),
        "OPDOCK_PLUGIN_PATH": f"{examples}:{build}/tests/python",
        "OPDOCK_NUM_THREADS": "2",
    }

    def run(*arguments):
        words = [sys.executable, *(textwrap.dedent(str(word)) for word in arguments)]
        done = subprocess.run(words, env=environment, capture_output=True, text=True, timeout=500)
        assert done.returncode == 0, done.stdout + done.stderr
        return done

    return run


@needs_shim
def test_the_operators_need_no_python_package(python):
    options = ["-q", "--noconftest", "-p", "no:cacheprovider"]
    assert " passed" in python("-m", "pytest", *options, HERE / "direct_cases.py").stdout


@needs_shim
@pytest.mark.parametrize("minor", [10, 11])
def test_the_declarations_are_those_of_torch(minor):
    source = """
        #define USE_CUDA
        #define TORCH_TARGET_VERSION (2ULL << 56 | (0ULL + MINOR) << 48)
        #include <type_traits>
        #include "libtorch/shim.h"
        #include <torch/csrc/stable/c/shim.h>

        #define SAME(ours, name) static_assert(std::is_same_v<ours, decltype(&name)>, #name);
        #define FUNCTION(result, name, ...) SAME(decltype(Shim::name), name)
        #define DTYPE(name, ours) SAME(ShimDType *, aoti_torch_dtype_##name)
        FOR_EACH_SHIM_FUNCTION(FUNCTION)
        FOR_EACH_SHIM_DTYPE(DTYPE)
        SAME(ShimCurrentStream *, aoti_torch_get_current_cuda_stream)
        static_assert(SHIM_VERSION == TORCH_VERSION_2_10_0);
        #if MINOR > 10 && defined TORCH_VERSION_2_11_0
        SAME(ShimFromBlob *, torch_from_blob)
        #endif
    """
    folders = ["-I", HERE.parents[2] / "host", "-isystem", Path(torch.__file__).parent / "include"]
    words = ["c++", "-std=c++20", "-fsyntax-only", f"-DMINOR={minor}", *folders, "-x", "c++", "-"]
    subprocess.run(words, input=source, text=True, check=True)


def test_it_links_nothing_of_torch_and_has_one_export(command):
    path = command("config", "--bridge", "torch").stdout.strip()
    symbols = subprocess.check_output(["nm", "-D", path], text=True).splitlines()
    assert [line.split()[1:] for line in symbols if "torch" in line or " T " in line] == [
        ["T", "opdock_torch_attach"]
    ]
    dynamic = subprocess.check_output(["readelf", "-d", path], text=True)
    assert "NODELETE" in dynamic
    assert "libtorch" not in dynamic
    refusal = command("config", "--libs", "--bridge", "../torch", status=2)
    assert "there is no bridge '../torch'; the bridges are: torch, onnxruntime" in refusal.stderr
    assert not refusal.stdout


def test_loaded_before_torch_it_says_so_and_python_can_still_attach(python):
    source = """
        import ctypes, os
        ctypes.CDLL(os.environ["BRIDGE"])
        import torch
        from opdock import _native
        assert not hasattr(torch.ops.opdock, "call")
        path = os.path.join(_native.bridge_folder(), "torch.so")
        assert os.path.samefile(path, os.environ["BRIDGE"])
        print(_native.flat_attach(os.fsencode(path)), hasattr(torch.ops.opdock, "call"))
    """
    done = python("-c", source)
    assert "the bridge to torch was loaded before torch" in done.stderr
    assert done.stdout == f"{HAS_SHIM} {HAS_SHIM}\n"


@needs_shim
def test_python_lends_its_plugins_and_its_knowledge_of_forks(python):
    source = """
        import os, pytest, sys, torch
        import opdock
        from opdock import _native
        torch.set_num_threads(2)
        torch.ones(10**6).sum()
        if os.fork():
            sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))

        def find(plugin, version, local):
            if local:
                raise opdock.Error("it is gone") if local == "gone" else KeyError(local)
            return _native.load(b"stranger")["handle"], None, None

        assert _native.flat_attach(os.fsencode(os.environ["BRIDGE"]))
        _native.flat_start(find)
        name, x = "stranger.threads 0.3.0 dense->dense", torch.zeros(8).double()
        assert len(set(torch.ops.opdock.call(name, [x])[0].tolist())) == 2
        for local, message in ("gone", "it is gone"), ("other", "KeyError"):
            with pytest.raises(RuntimeError, match=message):
                torch.ops.opdock.call(f"{name} +local={local}", [x])
    """
    python("-c", source)


# ---- From C++ ------------------------------------------------------------------------------------

EXPORT = """
    import os, sys, torch
    torch.ops.load_library(os.environ["BRIDGE"])

    @torch.library.register_fake("opdock::call")
    def _(name, arguments):
        carrier, x = arguments[3:]
        return [x.new_empty(carrier.shape[1], x.shape[1])]

    class Model(torch.nn.Module):
        def forward(self, *arguments):
            name = "sparse.dot 1.0.0 csr,dense->dense"
            return torch.ops.opdock.call(name, list(arguments))[0]

    inputs = torch.ones(5), torch.ones(4).long(), torch.ones(5).long()
    inputs += torch.empty(0, 3, 6, dtype=torch.bool), torch.ones(6, 2)
    auto = torch.export.Dim.AUTO
    shapes = [({0: auto}, {0: auto}, {0: auto}, {1: auto, 2: auto}, {0: auto, 1: auto})]
    program = torch.export.export(Model(), inputs, dynamic_shapes=shapes)
    # These settings only shorten the compilation.
    quick = {"cpp.vec_isa_ok": False, "aot_inductor.precompile_headers": False}
    quick["aot_inductor.compile_wrapper_opt_level"] = "O0"
    options = {"package_path": sys.argv[1], "inductor_configs": quick}
    torch._inductor.aoti_compile_and_package(program, **options)
"""


@needs_shim
def test_a_package_runs_with_no_python(python, run_package, tmp_path):
    package = tmp_path / "model.pt2"
    python("-c", EXPORT, package)
    torch.manual_seed(0)
    dense, x = torch.randn(9, 7).relu(), torch.randn(7, 4)
    matrix, carrier = dense.to_sparse_csr(), torch.empty(0, 9, 7, dtype=torch.bool)
    inputs = [matrix.values(), matrix.crow_indices(), matrix.col_indices(), carrier, x]
    torch.testing.assert_close(run_package(package, *inputs), (dense @ x,))
    for order in "before", "after":
        program = run_package.link(tmp_path / order, **{order: [run_package.bridge]})
        torch.testing.assert_close(run_package(package, *inputs, program=program), (dense @ x,))
    inputs[2] = inputs[2] + 1
    with pytest.raises(RuntimeError, match=r"sparse\.dot.*lhs.*indices"):
        run_package(package, *inputs)
