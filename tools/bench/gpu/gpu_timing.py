"""Checks that contenders agree on a job, and takes the GPU's time for each."""

import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import opdock
import torch
from opdock_bench.positions import GENERATED

Call = Callable[[], Any]

CALLS, ROUNDS = 10, 5
HEAD_START = 12_000_000  # clock cycles


@dataclass
class Row:
    job: str
    case: str
    ours: float
    peer: float  # the fastest one's time


def uniform(*shape: int) -> torch.Tensor:
    return torch.rand(shape, device="cuda") * 2 - 1


def matrices() -> Iterator[tuple[str, opdock.Tensor]]:
    for name, generate in GENERATED.items():
        rows, columns, size = generate()
        ids = rows.astype(np.int32), columns.astype(np.int32)
        yield name, opdock.Tensor.from_coo(uniform(len(rows)), *ids, (size, size))


def microseconds(call: Call, expected: Any) -> float:
    """The GPU starts late, so that it never waits for Python."""
    torch.testing.assert_close(call(), expected, rtol=1e-3, atol=1e-2)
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


def race(job: str, case: str, ours: Call, *peers: Call) -> Row:
    expected = peers[0]()
    best = min(microseconds(peer, expected) for peer in peers)
    return Row(job, case, microseconds(ours, expected), best)
