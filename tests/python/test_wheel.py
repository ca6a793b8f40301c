"""The wheel, used in a new environment outside the checkout. This needs a package index."""

import importlib.util
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

# The folder `build` would pass for the package of that name.
pytestmark = pytest.mark.skipif(
    not all(map(importlib.util.find_spec, ["pyproject_hooks", "uv"])),
    reason="build and uv are not installed",
)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("a home")


@pytest.fixture(scope="module")
def run(home):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environment |= {
        "VIRTUAL_ENV": str(home / "venv"),
        "PATH": f"{home}/venv/bin:{os.environ['PATH']}",
    }

    def run(*words, cwd=home):
        done = subprocess.run(words, cwd=cwd, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


@pytest.fixture(scope="module")
def wheel(home, run):
    """Installed. It is built the quickest way, since only its packaging is under test."""
    build = [sys.executable, "-m", "build", "--wheel", "--installer=uv", "--outdir=dist"]
    options = ["optimization=0", "cuda=disabled", "mxnet=disabled"]
    run(*build, *(f"-Csetup-args=-D{option}" for option in options), ROOT)
    (wheel,) = home.glob("dist/*.whl")
    run(sys.executable, "-m", "uv", "venv", "--python", sys.executable, "venv")
    install(run, wheel, "pytest", "scipy")
    return wheel


def install(run, *packages):
    run(sys.executable, "-m", "uv", "pip", "install", "--python=venv", *packages)


def test_the_wheel_serves_every_python_and_has_its_plugins(wheel, run, home):
    assert "-cp310-abi3-" in wheel.name
    source = """if True:
        import numpy, opdock, scipy.sparse
        sparse = opdock.load("sparse")
        print(sparse.dot(2 * scipy.sparse.eye(2), numpy.ones(2)), sparse.path)
    """
    assert run("python", "-c", source).startswith(f"[2. 2.] {home}/venv/")
    assert list(home.glob("venv/lib/*/site-packages/opdock/py.typed"))


def test_a_plugin_compiles_against_the_installed_headers(wheel, run, home):
    shutil.copy(ROOT / "example_ops" / "relu.c", home)
    include = run("python", "-c", "import opdock; print(end=opdock.get_include())")
    assert run("opdock", "config", "--cflags").startswith("-I" + include.replace(" ", "\\ "))
    run("cc", "-shared", "-fPIC", "-I", include, "relu.c", "-o", "relu.so")
    assert "max(x, 0)" in run("opdock", "inspect", "relu.so")


def test_a_program_links_against_the_installed_library(wheel, run, home):
    flags = shlex.split(run("opdock", "config", "--cflags", "--libs"))
    run("cc", ROOT / "example_ops" / "embed.c", *flags, "-o", "embed")
    assert f"{home}/venv/" in run("ldd", "embed")


def test_a_new_project_registers_its_plugin(wheel, run, home):
    run("opdock", "new", "--python", "mine")
    install(run, "./mine")
    assert "2 passed" in run("pytest", "-q", cwd=home / "mine")
    assert "square" in run("opdock", "inspect", "mine")
    (metadata,) = home.glob("venv/lib/*/site-packages/opdock_mine_plugin-*/WHEEL")
    assert "Tag: py3-none-linux" in metadata.read_text()
