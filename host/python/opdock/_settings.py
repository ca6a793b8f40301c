"""The threads, the memory and the random seed of the process's host."""

import itertools
import operator
import os
import random
import threading

from opdock import _native
from opdock._errors import Error


def empty_cache() -> None:
    """Gives the memory that opdock keeps for reuse back to the system now, on every device."""
    _native.empty_cache()


def get_num_threads() -> int:
    """The threads that one call may use: $OPDOCK_NUM_THREADS, or else the usable CPUs."""
    return _native.get_threads()


def set_num_threads(count: int) -> None:
    """Sets the threads that one call may use. On torch tensors, torch's own limit applies too."""
    if not 1 <= count <= 1024:
        raise Error(f"the number of threads must be from 1 to 1024, not {count}")
    _native.set_threads(count)


def set_seed(seed: int) -> None:
    """Seeds random operators, here and in the processes that this one goes on to fork.

    Each forked process draws other numbers, which depend on the seed and on how many were forked
    before it. Calls on torch tensors follow `torch.manual_seed` instead.
    """
    global _seed, _forks
    _seed, _forks = operator.index(seed) % 2**64, itertools.count()
    _native.set_seed(_seed)


_seed = 0
_forks = itertools.count()
_forking = threading.local()  # several threads may fork at once


def _choose_seed_for_child() -> None:
    """Random hashes a text seed, so a child's numbers are unrelated to its parent's."""
    _forking.seed = random.Random(f"{_seed} {next(_forks)}").getrandbits(64)


def _seed_anew() -> None:
    """A server that embeds Python may fork without running the hook that chooses a seed."""
    set_seed(vars(_forking).pop("seed", int.from_bytes(os.urandom(8), "little")))


_seed_anew()
os.register_at_fork(
    before=_choose_seed_for_child,
    after_in_parent=lambda: vars(_forking).clear(),
    after_in_child=_seed_anew,
)
