"""Dense tensors of more than 2^31 elements. Pages that are never touched cost nothing, so only the
test that needs the memory is left to $OPDOCK_TEST_LARGE."""

import os

import numpy as np
import opdock
import pytest
import scipy.sparse as sp

ROWS, WIDTH = 2**25 + 2, 64
LAST = np.arange(1, WIDTH + 1)


def mostly_zeros(path, dtype):
    x = np.lib.format.open_memmap(path, "w+", dtype, (ROWS, WIDTH))
    x[-1] = LAST
    return x


def test_operators_reach_the_last_row(tmp_path):
    sparse, x = opdock.load("sparse"), mostly_zeros(tmp_path / "x.npy", "f4")
    picks = sp.csr_array(([3, 2], ([0, 0], [0, ROWS - 1])), shape=(1, ROWS), dtype="f4")
    np.testing.assert_array_equal(sparse.dot(picks, x), [2 * LAST])
    np.testing.assert_array_equal(sparse.index_select(x, np.array([ROWS - 1])), [LAST])
    np.testing.assert_array_equal(sparse.range_select(x, start=ROWS - 1), [LAST])


@pytest.mark.skipif("OPDOCK_TEST_LARGE" not in os.environ, reason="OPDOCK_TEST_LARGE is not set")
def test_the_command_reads_and_writes_them(command, tmp_path):
    mostly_zeros(tmp_path / "x.npy", "i1").flush()
    command("run", "sparse", "range_select", "x.npy", "start=1", "-o", "y.npy", cwd=tmp_path)
    y = np.load(tmp_path / "y.npy", mmap_mode="r")
    assert (y.shape, np.count_nonzero(y)) == ((ROWS - 1, WIDTH), WIDTH)
    np.testing.assert_array_equal(y[-1], LAST)
    (tmp_path / "y.npy").unlink()
