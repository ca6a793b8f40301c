"""A new array library needs one module and one line in the table."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[3]

LIBRARY = """
import numpy

class Array:
    def __init__(self, items):
        self._memory = numpy.asarray(items)
        self.shape, self.dtype = self._memory.shape, f"toy.{self._memory.dtype}"

    def __repr__(self):
        return f"toy{self._memory.tolist()}"

    def __dlpack__(self, **options):
        return self._memory.__dlpack__(**options)

def from_dlpack(source):
    return Array(numpy.from_dlpack(source))
"""

# This is the module that the manual gives.
FRAMEWORK = (ROOT / "docs/internals/python.md").read_text().split("```py\n")[1].split("```")[0]

PROGRAM = """
    import pickle, numpy, opdock, toy
    sparse, optim = opdock.load("sparse"), opdock.load("optim")
    A = opdock.Tensor.from_coo(toy.Array([3.0, 1.0, 2.0]), toy.Array([1, 0, 1]), [1, 0, 0], (2, 2))
    x, out = toy.Array([1.0, 10.0]), toy.Array([0.0, 0.0])
    for _ in range(2):
        print(A @ x, sparse.dot(A, numpy.ones(2)), sparse.dot(A, rhs=x, out=out) is out, out)
    dA, dx = sparse.dot.vjp(A, x)[1](toy.Array([1.0, 1.0]))
    print(dA.values, dx, sparse.transpose(A).values, A.indices, A.astype("int32").values)
    optim.sgd_momentum(x, toy.Array([1.0, 1.0]), toy.Array([0.0, 0.0]), lr=toy.Array(0.5))
    print(x, pickle.loads(pickle.dumps(A)).to_scipy().toarray().tolist())
    print(opdock.Graph.from_edges(toy.Array([0, 1]), [1, 1]).in_degrees())
    print(A @ (A @ x), A[toy.Array([1])].values, A[1, 0] == 2)
"""


def test_a_fourth_library(build, script, tmp_path):
    package = tmp_path / "opdock"
    shutil.copytree(
        build / "host/python/opdock", package, ignore=shutil.ignore_patterns("*.p", "*.so", "bin")
    )
    (extension,) = build.glob("host/python/opdock/_native.*.so")
    (package / extension.name).symlink_to(extension)
    (tmp_path / "toy.py").write_text(LIBRARY)
    (package / "_frameworks/toy.py").write_text(FRAMEWORK)
    table = package / "_core/framework.py"
    line = '    "toy": "opdock._frameworks.toy",\n'
    table.write_text(table.read_text().replace("TABLE = {\n", "TABLE = {\n" + line))
    library_path = str(build / "host")
    printed = script(PROGRAM, PYTHONPATH=str(tmp_path), LD_LIBRARY_PATH=library_path)
    assert printed.splitlines() == [
        "toy[1.0, 32.0] toy[1.0, 5.0] True toy[1.0, 32.0]",
        "toy[1.0, 32.0] toy[1.0, 5.0] True toy[1.0, 32.0]",
        "toy[1.0, 1.0, 10.0] toy[3.0, 3.0] toy[1.0, 2.0, 3.0] toy[0, 0, 1] toy[1, 2, 3]",
        "toy[0.5, 9.5] [[1.0, 0.0], [2.0, 3.0]]",
        "toy[0, 2]",
        "toy[0.5, 89.5] toy[2.0, 3.0] True",
    ]


PLANTED = {
    "nothing": ("_tensor.py", "", None),
    "an upward import": (
        "_tensor.py",
        "from opdock import _operator",
        "_tensor -> opdock._operator",
    ),
    "a cycle in the core": (
        "_core/pattern.py",
        "from opdock._core import tape",
        "pattern -> opdock._core.tape",
    ),
    "a cycle in a framework": (
        "_frameworks/torch/sparse.py",
        "from opdock._frameworks.torch import autograd",
        "inside a framework BROKEN",
    ),
    "one framework in another": (
        "_frameworks/scipy.py",
        "from opdock._frameworks import cupy",
        "scipy -> opdock._frameworks.cupy",
    ),
    "a library in the core": ("_core/tape.py", "import torch", "tape -> torch"),
    "a module in no layer": ("_stray.py", "", "opdock._stray"),
}


@pytest.mark.parametrize("fault", PLANTED)
def test_the_import_linter_finds(fault, tmp_path):
    pytest.importorskip("importlinter")
    path, line, message = PLANTED[fault]
    shutil.copytree(ROOT / "host/python/opdock", tmp_path / "opdock")
    with (tmp_path / "opdock" / path).open("a") as file:
        file.write(line + "\n")
    words = [Path(sys.executable).with_name("lint-imports"), "--no-cache", ROOT / ".importlinter"]
    done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == (1 if message else 0), done.stdout
    assert (message or "0 broken") in done.stdout
