"""Pickling, and work in other processes."""

import copy
import multiprocessing
import multiprocessing.reduction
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

EXAMPLES = Path(__file__).parents[3] / "example_ops" / "python"


def test_plugins_and_operators_pickle(stranger):
    x = np.ones(1)
    for duplicate in [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))]:
        assert duplicate(stranger).affine(x, lambda_=2) == 2
        assert duplicate(stranger.affine)(x, lambda_=2) == 2
        assert duplicate(stranger.affine.bind(lambda_=3))(x) == 3
    error = pickle.loads(pickle.dumps(opdock.Error("no", 4)))
    assert (type(error), str(error), error.code) == (opdock.Error, "no", 4)


def test_a_plugin_loaded_by_name_pickles_without_its_path(sparse):
    assert str(sparse.path.parent).encode() not in pickle.dumps(sparse.dot)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, pickle.dumps])
def test_a_state_is_never_left_behind_in_silence(stranger, duplicate):
    counter, x = stranger.count.bind(), np.ones(1)
    assert copy.deepcopy(counter)(x) == 1
    assert [counter(x), counter(x)] == [1, 2]
    with pytest.raises(opdock.Error, match="state cannot be copied"):
        duplicate(counter)
    assert counter(x) == 3


@pytest.fixture
def install(stranger, tmp_path):
    """Installs the stranger plugin at one path, with a version of five characters."""

    def write(version, name=b"stranger"):
        code = stranger.path.read_bytes().replace(b"0.3.0\0", version.encode() + b"\0")
        (tmp_path / "next").write_bytes(code.replace(b"stranger\0", name + b"\0"))
        os.replace(tmp_path / "next", tmp_path / "mine.so")
        return tmp_path / "mine.so"

    return write


def test_a_deep_copy_runs_the_code_that_the_original_runs(install, examples):
    path = install("0.3.0")
    plugin = opdock.load(path)
    os.replace(shutil.copy(examples / "relu.so", path.parent), path)
    assert copy.deepcopy(plugin.affine.bind(lambda_=3))(np.ones(1)) == 3
    assert copy.deepcopy(plugin).name == "stranger"


@pytest.mark.parametrize(
    ("stored", "later"),
    [("0.1.0", "0.1.1"), ("1.0.0", "1.2.0"), ("1.1.9", "1.2.0")],
)
def test_a_pickle_opens_with_a_compatible_version(install, stored, later):
    pickled = pickle.dumps(opdock.load(install(stored)).affine.bind(lambda_=2))
    install(later)
    assert pickle.loads(pickled)(np.ones(1)) == 2
    assert pickle.loads(pickle.dumps(opdock.load(install(later)))).version == later


@pytest.mark.parametrize(
    ("stored", "other"),
    [
        ("0.1.0", "0.2.0"),
        ("1.2.0", "2.0.0"),
        ("1.2.0", "1.1.0"),
        ("0.1.1", "0.1.0"),
    ],
)
def test_a_pickle_refuses_an_incompatible_version(install, stored, other):
    pickled = pickle.dumps(opdock.load(install(stored)).affine)
    pickle.loads(pickled)
    install(other)
    with pytest.raises(opdock.Error, match=f"version {other}, but the pickle needs {stored}"):
        pickle.loads(pickled)


def test_a_pickle_refuses_another_plugin_at_its_path(install):
    pickled = pickle.dumps(opdock.load(install("0.3.0")).affine)
    install("0.3.0", b"imposter")
    with pytest.raises(opdock.Error, match="is the plugin imposter, but the pickle needs stranger"):
        pickle.loads(pickled)


@pytest.mark.parametrize("name", ["sparse", "graph", "optim"])
def test_our_plugins_keep_the_major_version_that_stored_pickles_need(name):
    assert opdock.load(name).version.startswith("1.")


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


def test_a_graph_of_torchs_arrays_can_go_to_a_new_process():
    """torch would send its own arrays as files, which must stay open until the process starts."""
    torch = pytest.importorskip("torch")
    graph = opdock.Graph.from_edges(torch.tensor([2, 0]), torch.tensor([1, 1]))
    sent = multiprocessing.reduction.ForkingPickler.dumps(graph)
    assert b"rebuild_storage_fd" not in bytes(sent)
    assert torch.stack(pickle.loads(sent).edges()).tolist() == [[2, 0], [1, 1]]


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
