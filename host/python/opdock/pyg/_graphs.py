"""Prepared graphs, found by the content of their lists of edges.

Many layers make a new `edge_index` in every call, and a write through NumPy or `.data` leaves no
mark on a tensor. So neither a tensor's identity nor its version can stand for its content.
"""

from __future__ import annotations

import functools
import threading
import weakref
from collections import OrderedDict
from typing import Any

import numpy as np
from numpy.typing import NDArray

import opdock

MOST_GRAPHS = 256
# The cache holds at most so many edges, or so many times those of its largest graph.
MOST_EDGES, MOST_TIMES_LARGEST = 2**21, 4
SAMPLES = 32
FEW_EDGES = 2**13

Ids = NDArray[np.integer[Any]]


def _sample(ids: Ids) -> bytes:
    return ids[:: len(ids) // SAMPLES + 1].tobytes()


def _private_copy(ids: Ids) -> Ids:
    """The graph takes this dtype too, so int32 halves all that the cache keeps of a large one."""
    if len(ids) < FEW_EDGES:
        return ids.copy()
    narrow = ids.astype(np.int32)
    return narrow if np.array_equal(narrow, ids) else ids.copy()


def _are_equal(kept: Ids, ids: Ids) -> bool:
    if len(ids) < FEW_EDGES and kept.dtype == ids.dtype:
        return kept.tobytes() == ids.tobytes()
    return np.array_equal(kept, ids)


class Prepared:
    """A private copy of a list of edges, and what has been made from it."""

    def __init__(self, src: Ids, dst: Ids, num_src: int, num_dst: int) -> None:
        self.src, self.dst = _private_copy(src), _private_copy(dst)
        self.num_src, self.num_dst = num_src, num_dst
        self.derived: dict[Any, Any] = {}

    @functools.cached_property
    def graph(self) -> opdock.Graph:
        """Raises opdock.Error if an id is out of range."""
        num_src, num_dst = self.num_src, self.num_dst
        return opdock.Graph.from_edges(self.src, self.dst, num_src=num_src, num_dst=num_dst)


class GraphCache:
    """Drops the graph that was used longest ago."""

    def __init__(self) -> None:
        self._graphs: OrderedDict[tuple[Any, ...], Prepared] = OrderedDict()
        self._lock = threading.Lock()
        self._edges = 0

    def find(self, src: Ids, dst: Ids, num_src: int, num_dst: int) -> Prepared:
        key = num_src, num_dst, len(src), _sample(src), _sample(dst)
        found = self._graphs.get(key)
        if not (found and _are_equal(found.src, src) and _are_equal(found.dst, dst)):
            found = Prepared(src, dst, num_src, num_dst)
        with self._lock:
            is_new = self._graphs.pop(key, None) is None
            self._graphs[key] = found
            if is_new:
                self._edges += len(src)
                while self._is_full():
                    self._edges -= len(self._graphs.popitem(last=False)[1].src)
        return found

    def _is_full(self) -> bool:
        if len(self._graphs) > MOST_GRAPHS:
            return True
        sizes = (len(each.src) for each in self._graphs.values())
        return self._edges > MOST_EDGES and self._edges > MOST_TIMES_LARGEST * max(sizes)


_shared: weakref.WeakValueDictionary[None, GraphCache] = weakref.WeakValueDictionary()


def shared_cache() -> GraphCache:
    """The cache of all accelerated layers, which lives as long as one of them does."""
    return _shared.setdefault(None, GraphCache())
