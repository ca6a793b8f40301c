"""Operators with a sparse result, against SciPy."""

from collections.abc import Iterator
from functools import partial
from operator import getitem, matmul
from typing import Any

import numpy as np
import opdock

from opdock_bench import inputs
from opdock_bench.suites import Options
from opdock_bench.timing import TimedJob, arrays_agree

MOST_PRODUCTS = 2e8  # P times itself has more, and a result of several GB


def matrices_agree(ours: Any, theirs: inputs.Matrix) -> bool:
    """SciPy leaves indices unsorted and drops sums that cancel; neither is timed here."""
    ours = ours.to_scipy() if isinstance(ours, opdock.Tensor) else ours
    probe = inputs.dense((theirs.shape[1], 2), theirs.dtype, aligned=True)
    same_count = 0 <= ours.nnz - theirs.nnz <= 1e-5 * ours.nnz
    return same_count and arrays_agree(ours @ probe, theirs @ probe)


def jobs_on(name: str, a: inputs.Matrix) -> Iterator[TimedJob]:
    """None of these caches anything on a pattern, so preparing one only saves validating it."""
    sparse = opdock.load("sparse")
    prepared = opdock.tensor(a)

    def job(table: str, ours: partial[Any], scipy: partial[Any]) -> TimedJob:
        return TimedJob(table, name, ours, {"SciPy": scipy}, agree=matrices_agree)

    yield job("transpose", partial(sparse.transpose, prepared), partial(a.T.tocsr))
    for dim, noun in enumerate(["rows", "columns"]):
        ids = np.random.default_rng(4).permutation(a.shape[dim])[: a.shape[dim] // 10]
        ours = partial(sparse.index_select.bind(dim=dim), prepared, ids)
        key = (slice(None), ids) if dim else ids
        yield job(f"select a shuffled tenth of the {noun}", ours, partial(getitem, a, key))
    if a.shape[0] == a.shape[1] and np.diff(a.indptr)[a.indices].sum() <= MOST_PRODUCTS:
        yield job("csr x csr", partial(sparse.dot, prepared, prepared), partial(matmul, a, a))


def jobs(options: Options) -> Iterator[TimedJob]:
    for name in options.matrices:
        a = inputs.matrix(name).astype(options.dtype, copy=False)
        yield from jobs_on(inputs.short_name(name), a)
