"""A training step on an embedding table, against torch's sparse EmbeddingBag with SparseAdam.

A step starts from a batch's raw ids, sums their rows, differentiates a squared error and applies
Adam. The contenders share one table and its state: a large one takes 7.7 GB.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np
import opdock
import torch
from numpy.typing import NDArray

from opdock_bench import inputs
from opdock_bench.suites import Options
from opdock_bench.timing import Call, TimedJob

BAGS, IDS_PER_BAG, RATE = 1024, 20, 1e-3
BATCHES = 64  # With so many, a step does not find its rows in the cache.

Step: TypeAlias = Callable[[NDArray[Any]], None]


class Model:
    def __init__(self, rows: int, width: int, dtype: str) -> None:
        self.arrays = [np.full((rows, width), start, dtype) for start in (0.0, 0.0, 1.0)]
        self.table, self.m, self.v = self.arrays
        self.target = inputs.dense((BAGS, width), dtype, aligned=True)
        self.ones = np.ones(BAGS * IDS_PER_BAG, dtype)
        self.starts = np.arange(BAGS + 1) * IDS_PER_BAG
        self.batches = np.random.default_rng(4).integers(rows, size=(BATCHES, len(self.ones)))

    def batch(self, ids: NDArray[Any]) -> opdock.Tensor:
        return opdock.Tensor.from_csr(self.ones, ids, self.starts, (BAGS, len(self.table)))

    def contender(self, step: Step) -> Call:
        """Its first call gives the rows as a step leaves them, and puts them back for the next."""
        turns = itertools.count()

        def call() -> tuple[NDArray[Any], ...]:
            turn = next(turns)
            ids = self.batches[turn % BATCHES]
            before = [] if turn else [array[ids] for array in self.arrays]
            step(ids)
            after = () if turn else tuple(array[ids] for array in self.arrays)
            for array, rows in zip(self.arrays, before, strict=False):
                array[ids] = rows
            return after

        return call


def in_numpy(model: Model) -> Step:
    dot, adam = opdock.load("sparse").dot, opdock.load("optim").adam
    count = np.zeros(1, np.int64)

    def step(ids: NDArray[Any]) -> None:
        batch = model.batch(ids)
        error = dot(batch, model.table) - model.target
        grad = dot(batch, 2 * error, transpose_a=True, forward_stype="row_sparse")
        adam(model.table, grad, model.m, model.v, count, lr=RATE)

    return step


def under_autograd(model: Model) -> Step:
    dot, adam = opdock.load("sparse").dot, opdock.load("optim").adam
    table, m, v, target = map(torch.from_numpy, [*model.arrays, model.target])
    table.requires_grad = True
    count = torch.zeros(1, dtype=torch.int64)

    def step(ids: NDArray[Any]) -> None:
        table.grad = None
        bags = dot(model.batch(ids), table, sparse_grad="rhs")
        torch.nn.functional.mse_loss(bags, target, reduction="sum").backward()
        with torch.no_grad():
            adam(table, table.grad, m, v, count, lr=RATE)

    return step


def in_torch(model: Model) -> Step:
    table, m, v, target = map(torch.from_numpy, [*model.arrays, model.target])
    bag = torch.nn.EmbeddingBag.from_pretrained(table, freeze=False, mode="sum", sparse=True)
    optimiser = torch.optim.SparseAdam(bag.parameters(), lr=RATE)
    optimiser.state[bag.weight] = {"step": 0, "exp_avg": m, "exp_avg_sq": v}

    def step(ids: NDArray[Any]) -> None:
        optimiser.zero_grad()
        bags = bag(torch.from_numpy(ids).view(BAGS, IDS_PER_BAG))
        torch.nn.functional.mse_loss(bags, target, reduction="sum").backward()
        optimiser.step()

    return step


def jobs(options: Options) -> Iterator[TimedJob]:
    torch.set_num_threads(options.threads)
    for width, rows in itertools.product(options.widths or [64], (100_000, 10_000_000)):
        model = Model(rows, width, options.dtype)
        for name, ours in (("NumPy", in_numpy), ("autograd", under_autograd)):
            peers = {"torch": model.contender(in_torch(model))}
            title = f"{rows:,} x {width}, {name}"
            yield TimedJob("embedding step", title, model.contender(ours(model)), peers)
