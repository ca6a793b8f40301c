"""The threads and the random seed of the process's host."""

import operator
import os

from opdock import _native
from opdock._errors import Error


def get_num_threads() -> int:
    """The threads that one call may use: $OPDOCK_NUM_THREADS, or else the usable CPUs."""
    return _native.get_threads()


def set_num_threads(count: int) -> None:
    """Sets the threads that one call may use. On torch tensors, torch's own limit applies too."""
    if not 1 <= count <= 1024:
        raise Error(f"the number of threads must be from 1 to 1024, not {count}")
    _native.set_threads(count)


def set_seed(seed: int) -> None:
    """Seeds random operators. Calls on torch tensors follow `torch.manual_seed` instead."""
    _native.set_seed(operator.index(seed))


def _seed_at_random() -> None:
    """Keeps the workers of one job from all drawing the same numbers."""
    set_seed(int.from_bytes(os.urandom(8), "little"))


_seed_at_random()
os.register_at_fork(after_in_child=_seed_at_random)
