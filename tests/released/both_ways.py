"""The binaries of release 1.0 against today's, both ways. Only `tools/dev released` runs this.

It has built the release in `as-released`, and its plugins with today's headers in `rebuilt`.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent
OURS = Path(os.environ["OPDOCK_BUILD"])
RELEASED, REBUILT = (
    Path(os.environ["OPDOCK_TEST_RELEASED"], name, "build").resolve()
    for name in ("as-released", "rebuilt")
)
OUR_LIBRARY = {"LD_LIBRARY_PATH": OURS / "host"}
BUNDLED = "sparse", "graph", "optim"
EXAMPLES = "relu", "gemm", "transpose_csr", "transpose_rowsp", "dropout"
EMBEDDERS_OUTPUT = "A x = 1 2 3\ndA = 1 1 1\ndx = 1 2 3\n"


def run(*words, status=0, **environment):
    done = subprocess.run(words, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stderr if status else done.stdout


def replay(mode, file, package, plugins, **environment):
    paths = run(
        *(sys.executable, HERE / "replay.py", mode, file, *BUNDLED, *EXAMPLES),
        PYTHONPATH=f"{package}/host/python:{RELEASED.parent}/tests/python",
        OPDOCK_PLUGIN_PATH=f"{plugins}/host/opdock/plugins:{plugins}/example_ops",
        **environment,
    )
    assert all(Path(path).is_relative_to(plugins) for path in paths.splitlines())


@pytest.fixture(scope="module")
def calls(tmp_path_factory):
    """The release's pickle of each operator, calls of it, and what they gave."""
    file = tmp_path_factory.mktemp("released") / "calls.pickle"
    replay("record", file, RELEASED, RELEASED)
    return file


@pytest.mark.parametrize("isolated", ["0", "1"])
def test_its_plugins_give_the_same_bits_on_our_host(calls, isolated):
    replay("same", calls, OURS, RELEASED, OPDOCK_ISOLATED=isolated)


def test_our_plugins_give_its_results(calls):
    replay("close", calls, OURS, OURS)


@pytest.mark.parametrize("package", [RELEASED, OURS], ids=["its host", "our host"])
def test_its_plugins_built_with_our_headers_give_its_results(calls, package):
    replay("close", calls, package, REBUILT)


@pytest.mark.parametrize("name", ["optim", *EXAMPLES])
def test_its_small_plugins_pass_our_checker(command, name):
    (file,) = RELEASED.glob(f"{'example_ops' if name in EXAMPLES else 'plugins/*'}/{name}.so")
    assert "0 faults" in command("check", file, "--max-cases", 24).stdout


def test_its_python_package_runs_on_our_library(calls):
    extension = RELEASED / "host/python/opdock/_native.abi3.so"
    assert f"{OURS}/host/libopdock.so.1" in run("ldd", extension, **OUR_LIBRARY)
    replay("same", calls, RELEASED, RELEASED, **OUR_LIBRARY)


def test_its_programs_run_on_our_library():
    embedder, command = RELEASED / "example_ops/embed", RELEASED / "tools/opdock"
    for program in embedder, command:
        assert f"{OURS}/host/libopdock.so.1" in run("ldd", program, **OUR_LIBRARY)
    assert run(embedder, **OUR_LIBRARY) == EMBEDDERS_OUTPUT
    assert "0 faults" in run(command, "check", RELEASED / "example_ops/gemm.so", **OUR_LIBRARY)


@pytest.mark.parametrize("host", [RELEASED, OURS], ids=["its library", "our library"])
def test_its_embedder_built_with_our_headers_runs(host, tmp_path):
    tree = REBUILT.parent
    flags = f"-I{tree}/abi", f"-I{tree}/host", f"-L{OURS}/host", "-lopdock"
    run("cc", tree / "example_ops/embed.c", *flags, "-o", tmp_path / "embed")
    assert run(tmp_path / "embed", LD_LIBRARY_PATH=host / "host") == EMBEDDERS_OUTPUT


def test_its_host_refuses_our_plugins_for_the_minor_that_they_need():
    files = [*OURS.glob("plugins/*/*.so"), *OURS.glob("example_ops/*.so")]
    assert {*BUNDLED, *EXAMPLES} <= {file.stem for file in files}
    for file in files:
        assert "it needs ABI 1.1" in run(RELEASED / "tools/opdock", "inspect", file, status=1)
