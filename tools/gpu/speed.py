"""Times csr x dense on the GPU, beside cuSPARSE's best algorithm and torch.

The argument is the library built from cusparse_peer.c. It fails if a result differs, or if opdock
is slower than cuSPARSE in the geometric mean.
"""

import ctypes
import itertools
import statistics
import sys
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import opdock
import torch
from opdock_bench.positions import GENERATED
from opdock_bench.table import layout

WIDTHS = 16, 32, 64, 128, 256
CALLS, ROUNDS = 20, 7
HEAD_START = 20_000_000  # clock cycles


def microseconds(call: Callable[[], object]) -> float:
    """The GPU's time for one call. It starts late, so that it never waits for Python."""
    times = []
    for _ in range(ROUNDS):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        torch.cuda._sleep(HEAD_START)
        start.record()
        for _ in range(CALLS):
            call()
        end.record()
        end.synchronize()
        times.append(float(start.elapsed_time(end)) * 1e3 / CALLS)
    return statistics.median(times)


def require_close(actual: torch.Tensor, expected: torch.Tensor) -> None:
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-2)


def cusparse_times(
    peer: ctypes.CDLL, matrix: opdock.Tensor, x: torch.Tensor, expected: torch.Tensor
) -> Iterator[float]:
    y = torch.empty_like(expected)
    arrays = [matrix.indptr, matrix.indices, matrix.values, x, y]
    sizes = [ctypes.c_int64(size) for size in (matrix.shape[0], matrix.nnz, x.shape[1])]
    addresses = [ctypes.c_void_p(array.data_ptr()) for array in arrays if array is not None]
    for algorithm in 1, 2, 3:
        y.zero_()
        if peer.peer_prepare(algorithm, *sizes, *addresses):
            require_close(y, expected)
            yield microseconds(peer.peer_multiply)


def main() -> int:
    peer = ctypes.CDLL(sys.argv[1])
    peer.peer_prepare.restype = peer.peer_multiply.restype = ctypes.c_bool
    dot = opdock.load("sparse").dot.bind()
    torch.manual_seed(0)
    rows, ratios = [["us", "opdock", "cuSPARSE", "torch", "ratio"]], []
    for name, width in itertools.product(GENERATED, WIDTHS):
        if width == WIDTHS[0]:
            *positions, size = GENERATED[name]()
            values = torch.rand(len(positions[0]), device="cuda") * 2 - 1
            ids = [each.astype(np.int32) for each in positions]
            matrix = opdock.Tensor.from_coo(values, ids[0], ids[1], (size, size))
        x = torch.rand(size, width, device="cuda") * 2 - 1
        by_torch = partial(torch.mm, matrix.to_torch(), x)
        require_close(dot(matrix, x), by_torch())
        ours = microseconds(partial(dot, matrix, x))
        best = min(cusparse_times(peer, matrix, x, by_torch()))
        ratios.append(best / ours)
        times = (f"{time:.1f}" for time in (ours, best, microseconds(by_torch)))
        rows.append([f"{name} x {width}", *times, f"{ratios[-1]:.2f}"])
    mean = statistics.geometric_mean(ratios)
    print(f"{torch.cuda.get_device_name()}\n\n{layout(rows)}\n")
    print(f"cuSPARSE's time over ours: geometric mean {mean:.2f}, lowest {min(ratios):.2f}.")
    return 0 if mean >= 1 else 1


if __name__ == "__main__":
    sys.exit(main())
