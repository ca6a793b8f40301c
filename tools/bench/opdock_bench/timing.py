"""Checks that contenders agree on a job, and times them in turns."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

Call = Callable[[], Any]

ROUNDS = 5
HOPELESS = 3  # A slow peer that takes this many times as long as another gets one turn only.
TURN_SECONDS = 0.02  # A turn repeats a short call until it has taken about this long.
PAUSE_SECONDS = 0.005  # The last contender's threads stop spinning within this time.


def arrays_agree(ours: Any, theirs: Any) -> bool:
    """Says whether two arrays, or tuples of them, are equal but for the order of summation."""
    if isinstance(ours, tuple):
        return all(arrays_agree(a, b) for a, b in zip(ours, theirs, strict=True))
    ours, theirs = np.asarray(ours), np.asarray(theirs)
    if ours.shape != theirs.shape:
        return False
    if ours.dtype.kind != "f":
        return bool(np.array_equal(ours, theirs))
    tolerance = 1000 * np.finfo(ours.dtype).eps * np.abs(theirs).max(initial=0)
    return bool(np.abs(ours - theirs).max(initial=0) <= tolerance)


@dataclass
class TimedJob:
    """A job is one row of a table. opdock and each form of its peers do the same work."""

    table: str  # Jobs with one title share a table, and must have the same peers.
    name: str
    ours: Call
    peers: dict[str, Call]
    agree: Callable[[Any, Any], bool] = arrays_agree
    least_bytes: int = 0  # Any method must read or write so many bytes.
    repeats: int = 1  # Each contender does the work so many times in one call.


@dataclass
class Result:
    """The times are median seconds for one call."""

    table: str
    name: str
    ours: float
    peers: dict[str, float]
    least_bytes: int

    @property
    def ratio(self) -> float:
        return min(self.peers.values()) / self.ours


def seconds(call: Call) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def take_turn(call: Call) -> float:
    time.sleep(PAUSE_SECONDS)
    first = seconds(call)  # This warms the threads and caches, which a slow call does not need.
    if first > 10 * TURN_SECONDS:
        return first
    return statistics.median(seconds(call) for _ in range(max(1, int(TURN_SECONDS / first))))


def measure(job: TimedJob, rounds: int = ROUNDS) -> Result:
    ours = job.ours()
    for name, peer in job.peers.items():
        if not job.agree(ours, peer()):
            raise SystemExit(f"bench: {job.table}, {job.name}: opdock and {name} disagree")
    del ours
    calls = [job.ours, *job.peers.values()]
    turns = [[take_turn(call)] for call in calls]
    limit = max(TURN_SECONDS, HOPELESS * min(times[0] for times in turns[1:]))
    for _ in range(rounds - 1):
        for call, times in zip(calls, turns, strict=True):
            if call is job.ours or times[0] <= limit:
                times.append(take_turn(call))
    mine, *theirs = (statistics.median(times) / job.repeats for times in turns)
    peers = dict(zip(job.peers, theirs, strict=True))
    return Result(job.table, job.name, mine, peers, job.least_bytes)
