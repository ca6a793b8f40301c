"""Fixtures that every pytest suite shares."""

import gc
import importlib
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ.get("OPDOCK_BUILD", ROOT / "build")).resolve()

# Tests, and the processes that they start, import the package that -Dpython=... lays out.
sys.path.insert(0, str(BUILD / "host" / "python"))
os.environ.update(PYTHONPATH=sys.path[0], OPDOCK_BUILD=str(BUILD))
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# Another worker wants the core on which an idle thread of torch or OpenBLAS would spin.
os.environ.update(OMP_WAIT_POLICY="passive", OPENBLAS_THREAD_TIMEOUT="4")
# Inductor's own kernels are not what is tested. It compiles scalar ones several times as fast, and
# each process that would help it imports torch again.
os.environ.update(TORCHINDUCTOR_VEC_ISA_OK="0", TORCHINDUCTOR_COMPILE_THREADS="1")
sys.path.append(str(ROOT / "tests" / "support"))


# By default, the collector takes a tenth of the time that torch needs to be imported or to compile.
GC_THRESHOLD = 50_000

WARNINGS = [
    # The package uses nothing that a library is about to remove.
    r"error::DeprecationWarning:opdock\b.*",
    r"error::FutureWarning:opdock\b.*",
    # torch calls the first itself, and says the second once in a process, in whichever test.
    "ignore:`torch.jit.script` is deprecated",
    "ignore:Sparse (CS. tensor support is in beta|invariant checks are implicitly)",
    # JAX and Python say so at any fork beside threads, which is what the tests of forking are for.
    r"ignore:os\.fork\(\) was called",
    "ignore:This process .* is multi-threaded",
]


def pytest_configure(config):
    for line in WARNINGS:
        config.addinivalue_line("filterwarnings", line)
    gc.set_threshold(GC_THRESHOLD)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Keeps a file's tests on one worker, where they share fixtures, unless they name a group."""
    for item in items if config.pluginmanager.has_plugin("xdist") else ():
        if not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(item.path.stem))


def pytest_collection_finish():
    """Spares each later garbage collection the million objects of the libraries imported so far."""
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def temporary_folder(tmp_path_factory):
    """Takes what libraries leave behind, such as PyG's generated code. The workers share it, and
    with it Inductor's cache."""
    folder = tmp_path_factory.getbasetemp()
    folder = (folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder) / "tmp"
    folder.mkdir(exist_ok=True)
    tempfile.tempdir = os.environ["TMPDIR"] = str(folder)


@pytest.fixture(scope="session")
def build():
    return BUILD


@pytest.fixture(scope="session")
def examples(build):
    return build / "example_ops"


@pytest.fixture(scope="session")
def data():
    folder = os.environ.get("OPDOCK_TEST_DATA")
    if not folder:
        pytest.skip("OPDOCK_TEST_DATA is not set")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def command(build):
    """Runs the built `opdock`, and asserts its exit status."""

    def run(*arguments, status=0, **options):
        words = [build / "tools" / "opdock", *map(str, arguments)]
        done = subprocess.run(words, capture_output=True, text=True, check=False, **options)
        assert done.returncode == status, done.stdout + done.stderr
        return done

    return run


@pytest.fixture(scope="session")
def script():
    """Runs Python source in a new interpreter, which must exit cleanly, and gives its output."""

    def run(source, *arguments, **environment):
        source = f"import gc; gc.set_threshold({GC_THRESHOLD})\n{textwrap.dedent(source)}"
        done = subprocess.run(
            [sys.executable, "-c", source, *map(str, arguments)],
            env={**os.environ, **environment},
            capture_output=True,
            text=True,
            timeout=600,
            check=False,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


@pytest.fixture(scope="session")
def run_package(build, tmp_path_factory):
    """run_package(PACKAGE, *tensors, **environment) runs an AOTInductor package from C++."""
    pytest.importorskip("torch", minversion="2.10")
    from package_runner import PackageRunner

    return PackageRunner(build, tmp_path_factory.mktemp("run_package"))


@pytest.fixture(scope="session")
def manylinux_wheel(tmp_path_factory):
    """The quickest build of `tools/dev wheel`, which tries it on the oldest glibc, or else None.
    Its tests are in the group "wheel", so that one worker builds it."""
    if not shutil.which("micromamba") or platform.machine() != "x86_64":
        return None
    work, dist = tmp_path_factory.mktemp("wheel"), tmp_path_factory.mktemp("dist")
    places = {"OPDOCK_WHEEL_WORK": str(work), "OPDOCK_WHEEL_DIST": str(dist)}
    words = [ROOT / "tools/dev", "wheel", "-Dcuda=disabled", "-Doptimization=0"]
    subprocess.run(words, env=os.environ | places, check=True)
    shutil.rmtree(work)
    (path,) = dist.iterdir()
    return path


@pytest.fixture(scope="session")
def frozen(tmp_path_factory):
    """The plugin that was written for ABI 1.0, built with that release's headers. A process loads
    one copy, since a saved model means the plugin of its name that was loaded last."""
    folder = Path(__file__).resolve().parent / "abi" / "1.0"
    path = tmp_path_factory.mktemp("frozen") / "plugin.so"
    words = ["cc", "-shared", "-fPIC", f"-I{folder}", folder / "plugin.c", "-o", path]
    subprocess.run(words, check=True)
    with pytest.warns(RuntimeWarning, match="plugin.echo: skipped kernel"):
        return importlib.import_module("opdock").load(path)
