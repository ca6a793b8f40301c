"""csr x dense and its transpose, against MKL and SciPy."""

from collections.abc import Iterator
from functools import partial
from itertools import product
from operator import matmul

import opdock

from opdock_bench import inputs, mkl, positions
from opdock_bench.suites import Options
from opdock_bench.timing import TimedJob


def products(
    a: inputs.Matrix, name: str, width: int, transpose: bool, options: Options
) -> Iterator[TimedJob]:
    """In a prepared job each side may first study the matrix. Otherwise opdock validates SciPy's
    matrix on each call, while MKL still has its handle made beforehand."""
    rows, inner = a.shape[::-1] if transpose else a.shape
    x = inputs.dense((inner, width), options.dtype, options.aligned)
    out = inputs.dense((rows, width), options.dtype, aligned=True)
    dot = opdock.load("sparse").dot.bind(transpose_a=transpose)
    title = "transposed csr x dense" if transpose else "plain csr x dense"
    size = sum(array.nbytes for array in (a.indptr, a.indices, a.data, x, out))
    plain = mkl.product(a, x, out, transpose, optimise=False)

    peers = {"MKL": plain, "MKL optimised": mkl.product(a, x, out, transpose, optimise=True)}
    ours = partial(dot, opdock.tensor(a), x)
    yield TimedJob(f"{title}, prepared", f"{name} x {width}", ours, peers, least_bytes=size)

    peers = {"MKL": plain, "SciPy": partial(matmul, a.T if transpose else a, x)}
    ours = partial(dot, a, x)
    yield TimedJob(f"{title}, one shot", f"{name} x {width}", ours, peers, least_bytes=size)


def nearly_empty(options: Options) -> TimedJob:
    """Measures what a runtime pays if it falls back on dense kernels."""
    a = inputs.from_positions(*positions.uniform(2000, per_row=0.2)).astype(options.dtype)
    x = inputs.dense((2000, 64), options.dtype, options.aligned)
    ours = partial(opdock.load("sparse").dot.bind(transpose_a=True), a, x)
    peers = {"densify, BLAS": lambda: a.toarray().T @ x}
    return TimedJob("transposed, nearly empty", "2000 x 2000 at 0.01%, x 64", ours, peers)


def jobs(options: Options) -> Iterator[TimedJob]:
    mkl.set_threads(options.threads)
    widths = options.widths or [16, 64, 256]
    for transpose, name, width in product((False, True), options.matrices, widths):
        a = inputs.matrix(name).astype(options.dtype, copy=False)
        yield from products(a, inputs.short_name(name), width, transpose, options)
    if not options.widths:
        yield nearly_empty(options)
