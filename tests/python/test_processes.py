"""Pickling, and work in other processes."""

import copy
import multiprocessing
import os
import pickle
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import opdock
import pytest
from numpy.testing import assert_allclose

EXAMPLES = Path(__file__).parents[2] / "example_ops" / "python"

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")


def test_plugins_and_operators_pickle(stranger):
    x = np.ones(1)
    for duplicate in [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))]:
        assert duplicate(stranger).affine(x, lambda_=2) == 2
        assert duplicate(stranger.affine)(x, lambda_=2) == 2
        assert duplicate(stranger.affine.bind(lambda_=3))(x) == 3
        counter = stranger.count.bind()
        assert [counter(x), counter(x), duplicate(counter)(x)] == [1, 2, 1]
    error = pickle.loads(pickle.dumps(opdock.Error("no", 4)))
    assert (type(error), str(error), error.code) == (opdock.Error, "no", 4)


def test_a_plugin_loaded_by_name_pickles_without_its_path(sparse):
    assert str(sparse.path.parent).encode() not in pickle.dumps(sparse.dot)


def test_a_pickle_refuses_another_version(stranger, examples, tmp_path):
    path = shutil.copy(stranger.path, tmp_path / "mine.so")
    pickled = pickle.dumps(opdock.load(path).affine)
    os.replace(shutil.copy(examples / "relu.so", tmp_path), path)
    with pytest.raises(opdock.Error, match=r"version 1\.0\.0, but the pickle needs 0\.3\.0"):
        pickle.loads(pickled)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_multiprocessing(sparse, stranger, dropout, matrix, rng, method):
    x = rng.normal(size=(6, 2))
    stranger.threads(np.zeros(8))  # the pool is running when the process forks
    with multiprocessing.get_context(method).Pool(1, maxtasksperchild=1) as pool:

        def remote(operator, *inputs):
            return pool.apply_async(operator, inputs).get(timeout=600)

        dot_t = sparse.dot.bind(transpose_a=True)
        assert_allclose(remote(dot_t, opdock.tensor(matrix), x), matrix.T @ x)
        assert len(set(remote(stranger.threads, np.zeros(8)))) >= min(2, opdock.get_num_threads())
        assert not np.array_equal(*(remote(dropout, np.ones(200)) for _ in range(2)))
        with pytest.raises(opdock.Error, match="refuse"):
            remote(stranger.refuse, x)


def test_data_loader_workers(sparse, matrix):
    torch = pytest.importorskip("torch")
    prepared = opdock.tensor(matrix).with_values(torch.tensor(matrix.data))
    sparse.dot(prepared, torch.ones(5, 10**5).double())  # torch's threads are running

    def collate(batch):
        return sparse.transpose(prepared.with_values(prepared.values * batch[0]))

    loader = torch.utils.data.DataLoader([1, 2, 3], num_workers=2, collate_fn=collate, timeout=600)
    assert_allclose(
        [each.to_numpy() for each in loader], [k * matrix.T.toarray() for k in (1, 2, 3)]
    )


def last_number(*arguments):
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run(
        [sys.executable, *arguments], env=environment, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stderr
    return float(done.stdout.split()[-1])


def test_the_dask_example():
    pytest.importorskip("distributed")
    assert last_number(EXAMPLES / "dask_product.py") < 1e-12


def test_the_ddp_example_learns_what_one_process_does():
    torch = pytest.importorskip("torch")
    path = EXAMPLES / "ddp_training.py"
    example = runpy.run_path(path)
    torch.manual_seed(0)
    alone = example["train"](example["Classifier"](), *example["documents"](0, 1)).item()
    options = ["--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    together = last_number("-m", "torch.distributed.run", *options, path)
    assert together == pytest.approx(alone, rel=1e-2)
    assert together < 0.1
