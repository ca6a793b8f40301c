"""Many calls, failing ones among them, leave memory flat."""

import contextlib
import ctypes
import gc
import sys

import numpy as np
import opdock
import pytest


class MallocInfo(ctypes.Structure):
    _fields_ = (("fields", ctypes.c_size_t * 10),)


def bytes_and_objects():
    """Exact, where the resident size would move with the allocators' caches."""
    gc.collect()
    mallinfo2 = ctypes.CDLL(None).mallinfo2
    mallinfo2.restype = MallocInfo
    _, _, _, _, mapped, _, _, in_use, _, _ = mallinfo2().fields
    return np.array([in_use + mapped, sys.getallocatedblocks()])


def assert_flat(step, steps, *watched):
    for i in range(200):
        step(i)
    before, references = bytes_and_objects(), [sys.getrefcount(each) for each in watched]
    for i in range(steps):
        step(i)
    grown_bytes, grown_objects = bytes_and_objects() - before
    assert grown_bytes < 16 * steps  # the smallest block that could leak has 32
    assert grown_objects < steps / 2
    assert [sys.getrefcount(each) for each in watched] == references


def fails(function, *inputs, **keywords):
    with contextlib.suppress(opdock.Error):
        function(*inputs, **keywords)
        pytest.fail("did not fail")


def test_many_calls_on_numpy_arrays(sparse, relu, stranger, matrix):
    x, out, prepared = np.ones(5), np.ones(5), opdock.tensor(matrix)
    strided, broken = np.ones(10)[::2], matrix.copy()
    broken.indices[0] = 99

    def step(i):  # 250 calls
        for _ in range(60):
            relu(x), relu(strided), sparse.dot(prepared, x, transpose_b=False)
            fails(stranger.refuse, x)
        relu(x, out=out), sparse.transpose(prepared), stranger.count(x)
        stranger.affine(x, lambda_=i / 7)
        sparse.dot.vjp(matrix, x)[1](np.ones(6))
        fails(sparse.dot, broken, x), fails(sparse.dot, prepared, out[:2])
        fails(relu, x, rate=i), fails(relu, "text")

    assert_flat(step, 2000, x, out, strided, prepared, prepared.values, matrix.indices, broken.data)


def test_calls_on_torch_tensors(sparse, relu, stranger, matrix):
    torch = pytest.importorskip("torch")
    x, plain = torch.ones(5, 1, dtype=torch.float64, requires_grad=True), torch.ones(3).double()
    prepared = opdock.tensor(matrix)

    def step(i):
        relu(plain), fails(stranger.refuse, plain), fails(sparse.dot, prepared, plain)
        stranger.powers(x)  # a graph that holds its own output, and never runs backward
        torch.autograd.grad(sparse.dot(prepared, x, sparse_grad="rhs").sum(), x)

    assert_flat(step, 2000, x, plain, prepared.values)
