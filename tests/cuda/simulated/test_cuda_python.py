"""The Python package on a GPU, behind the simulated driver and a simulated CuPy.

torch's CUDA tensors need a real driver: `tools/dev gpu-check` tests those.
"""

import gc
import os
import subprocess
import sys

import numpy as np
import opdock
import pytest
import scipy.sparse

VALUES = np.arange(6, dtype=np.float32).reshape(2, 3)
MATRIX = scipy.sparse.random(9, 7, 0.3, "csr", np.float32, 1)


def dense_arrays_and_gradients(cupy, double):
    y, pullback = double.vjp(cupy.asarray(VALUES))
    assert isinstance(y, cupy.ndarray)
    assert (y.get() == 2 * VALUES).all()
    assert (pullback(y)[0].get() == 4 * VALUES).all()
    assert double(cupy.asarray(VALUES + 1), out=y) is y
    assert (y.get() == 2 * VALUES + 2).all()


def the_current_stream_is_used_and_kept_alive(cupy, double):
    x = cupy.asarray(VALUES)
    with cupy.cuda.Stream():
        y = double(x)
        assert (y.get() == 2 * VALUES).all()
    gc.collect()
    del y


def sparse_tensors_travel(cupy, double):
    moved = opdock.tensor(MATRIX).to("cuda:1")
    assert moved.device == "cuda:1"
    assert moved.to("cuda:1") is moved
    assert (moved.indices.get() == MATRIX.indices).all()
    with cupy.cuda.Device(1), cupy.cuda.Stream():
        assert opdock.tensor(MATRIX).to("cuda").device == "cuda:1"
        doubled = double(moved.T)
        assert isinstance(doubled.values, cupy.ndarray)
        assert (doubled.to_numpy() == 2 * MATRIX.T.toarray()).all()
        assert (doubled.to("cpu").to_scipy() != 2 * MATRIX.T).nnz == 0


def entries_on_a_gpu_are_sorted_and_summed(cupy, double):
    values = cupy.asarray(np.float32([1, 2, 3]))
    rows, columns = cupy.asarray([1, 0, 1]), cupy.asarray([2, 1, 2])
    summed = double(opdock.Tensor.from_coo(values, rows, columns, (2, 3)))
    assert summed.device == "cuda:0"
    assert summed.to_numpy().tolist() == [[0, 4, 0], [0, 0, 8]]
    in_order = opdock.Tensor.from_csr(values, [0, 1, 2], [0, 1, 3], (2, 3))
    assert (in_order.device, in_order.values.get().tolist()) == ("cuda:0", [1, 2, 3])


def graphs_travel(cupy, double):
    graph = opdock.Graph.from_edges(cupy.asarray([2, 0, 2]), cupy.asarray([1, 1, 0]))
    assert graph.device == "cuda:0"
    assert [ends.get().tolist() for ends in graph.edges()] == [[2, 0, 2], [1, 1, 0]]
    assert graph.to("cuda:1").to("cpu").in_degrees().tolist() == [1, 2, 0]


def mistakes_are_named(cupy, double):
    x = cupy.asarray(VALUES)
    with pytest.raises(opdock.Error, match="'lhs' is on cpu:0 but 'rhs' is on cuda:0"):
        opdock.load("sparse").dot(MATRIX, x)
    with pytest.raises(opdock.Error, match="no kernel takes dense:float64 on cuda"):
        double(cupy.asarray(VALUES.astype(np.float64)))
    with pytest.raises(opdock.Error, match="indices are on cpu:0 but the values on cuda:0"):
        double(opdock.tensor(MATRIX).with_values(cupy.asarray(MATRIX.data)))
    with pytest.raises(opdock.Error, match="there is no GPU number 2"):
        opdock.tensor(MATRIX).to("cuda:2")


SCENES = [
    dense_arrays_and_gradients,
    the_current_stream_is_used_and_kept_alive,
    sparse_tensors_travel,
    entries_on_a_gpu_are_sorted_and_summed,
    graphs_travel,
    mistakes_are_named,
]


def test_scenes_in_a_process_with_the_simulated_driver(faulty, simulated_driver):
    environment = {**simulated_driver, "PYTHONPATH": os.pathsep.join(sys.path)}
    words = [sys.executable, __file__, faulty]
    done = subprocess.run(words, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert done.stdout.split() == [scene.__name__ for scene in SCENES]


@pytest.mark.usefixtures("no_driver")
def test_without_a_driver():
    with pytest.raises(opdock.Error, match="there is no CUDA driver"):
        opdock.tensor(MATRIX).to("cuda")


if __name__ == "__main__":
    import simulated_cupy

    sys.modules["cupy"] = simulated_cupy
    for each in SCENES:
        each(simulated_cupy, opdock.load(sys.argv[1]).sound)
        assert simulated_cupy.misuses() == 0
        print(each.__name__)
