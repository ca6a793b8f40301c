"""Intel MKL's sparse BLAS, from the mkl package of this Python environment."""

import ctypes
import sys
import weakref
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opdock_bench.inputs import Matrix

# From mkl_spblas.h.
PLAIN, TRANSPOSE, GENERAL, ROW_MAJOR = 10, 11, 20, 101
EXPECTED_CALLS = 100_000


class Description(ctypes.Structure):
    _fields_ = (("type", ctypes.c_int), ("mode", ctypes.c_int), ("diag", ctypes.c_int))


@cache
def library() -> ctypes.CDLL:
    for path in Path(sys.prefix, "lib").glob("libmkl_rt.so*"):
        return ctypes.CDLL(str(path))
    raise SystemExit("bench: this suite compares with MKL, which exists only for x86-64")


def set_threads(count: int) -> None:
    library().MKL_Set_Num_Threads(count)


def address(array: NDArray[Any]) -> ctypes.c_void_p:
    return ctypes.c_void_p(array.ctypes.data)


def succeed(status: int) -> None:
    if status != 0:
        raise RuntimeError(f"MKL failed with sparse_status_t {status}")


def product(
    a: Matrix, x: NDArray[Any], out: NDArray[Any], transpose: bool, optimise: bool
) -> Callable[[], NDArray[Any]]:
    """A call that computes op(a) x into `out`, with its handle made and its arguments converted."""
    mkl = library()
    letter, real = ("s", ctypes.c_float) if a.dtype == np.float32 else ("d", ctypes.c_double)
    operation, general = TRANSPOSE if transpose else PLAIN, Description(GENERAL)
    width = x.shape[1]
    # MKL may reorder what it is given, and takes 32-bit indices.
    arrays = (a.indptr.astype(np.int32), a.indices.astype(np.int32), a.data.copy())
    handle = ctypes.c_void_p()
    create = getattr(mkl, f"mkl_sparse_{letter}_create_csr")
    starts, ends = address(arrays[0]), address(arrays[0][1:])
    succeed(create(ctypes.byref(handle), 0, *a.shape, starts, ends, *map(address, arrays[1:])))

    head = (operation, real(1), handle, general)
    if width == 1:
        multiply, hint = getattr(mkl, f"mkl_sparse_{letter}_mv"), mkl.mkl_sparse_set_mv_hint
        arguments: tuple[object, ...] = (*head, address(x), real(0), address(out))
        layout: tuple[int, ...] = ()
    else:
        multiply, hint = getattr(mkl, f"mkl_sparse_{letter}_mm"), mkl.mkl_sparse_set_mm_hint
        arguments = (*head, ROW_MAJOR, address(x), width, width, real(0), address(out), width)
        layout = (ROW_MAJOR, width)
    if optimise:
        succeed(hint(handle, operation, general, *layout, EXPECTED_CALLS))
        succeed(mkl.mkl_sparse_optimize(handle))

    def call() -> NDArray[Any]:
        succeed(multiply(*arguments))
        return out

    # The finaliser also keeps alive the arrays whose addresses MKL holds.
    weakref.finalize(call, lambda *_: mkl.mkl_sparse_destroy(handle), arrays, x)
    return call
