"""What users stored with a release opens whole in every later one.

Each folder here was written by the release that it is named after, and never changes.
"""

import hashlib
import importlib.util
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import opdock
import pytest

RELEASE_1_0 = Path(__file__).with_name("1.0")
RELEASE_1_1 = Path(__file__).with_name("1.1")
DIGEST_1_1 = "ea85dc0d192d7771cc9c4fa07e5142f8ed2b4eef66443f5c0ab9ed4e699fc2b4"
MATRIX = [[1, 0, 2], [0, 3, 0]]
EDGES = [[0, 0, 2], [1, 1, 0]]


def test_the_files_are_the_ones_that_were_written():
    digests = {
        path.name: hashlib.sha256(path.read_bytes()).hexdigest()[:16]
        for path in RELEASE_1_0.iterdir()
    }
    assert digests == {"checkpoint.pt": "1b9ffc337d1bd043", "objects.pickle": "480d739edf18e199"}


def test_a_pickle_of_release_1_0_opens():
    stored = pickle.loads((RELEASE_1_0 / "objects.pickle").read_bytes())
    for stype in "csr", "csc":
        assert stored[stype].stype == stype
        assert stored[stype].to_numpy().tolist() == MATRIX
    assert stored["row_sparse"].stype == "row_sparse"
    assert stored["row_sparse"].to_numpy().tolist() == [[0, 0], [0, 0], [1, 2], [0, 0]]
    assert np.stack(stored["graph"].edges()).tolist() == EDGES

    matrix = stored["csr"]
    x, y = np.array([1, 10, 100], matrix.dtype), np.array([1, 10], matrix.dtype)
    assert stored["plugin"].name == "sparse"
    assert stored["plugin"].dot(matrix, x).tolist() == [201, 30]
    assert stored["operator"](matrix, x).tolist() == [201, 30]
    assert stored["bound"](matrix, y).tolist() == [1, 30, 2]


def test_a_torch_checkpoint_of_release_1_0_opens():
    torch = pytest.importorskip("torch")
    stored = torch.load(RELEASE_1_0 / "checkpoint.pt", weights_only=False)
    matrix = stored["matrix"]
    assert matrix.to_numpy().tolist() == MATRIX
    x = torch.tensor([1, 10, 100], dtype=matrix.dtype)
    opdock.load("sparse").dot(matrix, x).sum().backward()
    assert matrix.values.grad.tolist() == [1, 100, 10]
    assert [[*map(int, ends)] for ends in stored["graph"].edges()] == EDGES
    assert stored["operator"](stored["graph"], x).tolist() == [100, 1, 0]


def test_the_files_of_release_1_1_are_the_ones_that_were_written():
    digest = hashlib.sha256()
    for file in sorted(RELEASE_1_1.glob("*.*")):
        digest.update(f"{file.name}\0".encode() + file.read_bytes())
    assert digest.hexdigest() == DIGEST_1_1


@pytest.mark.parametrize(
    ("kind", "library"),
    [
        ("objects", "ml_dtypes"),
        ("checkpoints", "torch"),
        ("programs", "torch"),
        ("accelerated_model", "torch_geometric"),
        ("onnx_model", "onnxruntime"),
        ("jax_function", "jax"),
    ],
)
def test_what_release_1_1_stored_opens_in_a_fresh_process(kind, library, tmp_path):
    if not importlib.util.find_spec(library):
        pytest.skip(f"needs {library}")
    words = [sys.executable, Path(__file__).with_name("open_1_1.py"), kind]
    subprocess.run(words, env=os.environ | {"XDG_CACHE_HOME": str(tmp_path)}, check=True)
