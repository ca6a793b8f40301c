"""opdock.Graph: a prepared pattern whose entries are numbered edges."""

from __future__ import annotations

import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opdock import _native
from opdock._core.entries import checked_shape, entries_of, index_array, to_graph
from opdock._core.framework import (
    Array,
    Entries,
    Framework,
    device_of,
    framework_of,
    is_traced,
    leading_framework,
    parse_device,
)
from opdock._core.pattern import GivenOrder, Pattern
from opdock._core.unpacking import blocks_of
from opdock._errors import Error, within
from opdock._tensor import Tensor, check_order

_SPARE_NODES, _NODES_PER_EDGE = _native.inferred_nodes_limit()


class Graph(_native.Operand):
    """Directed edges from sources to destinations. Parallel edges and self-loops are kept.

    `Graph(matrix)` makes each stored entry (u, v) of a sparse matrix an edge u -> v, numbered in
    the matrix's own entry order. A Tensor whose entries had to be sorted has two such orders, of
    which `order` picks "given" or "storage". The methods give arrays of the framework from whose
    arrays the graph was built.
    """

    __module__ = "opdock"
    _pattern: Pattern
    _framework: Framework

    def __init__(self, matrix: Any, *, order: str | None = None) -> None:
        check_order(order)
        self._values = None
        if isinstance(matrix, Graph):
            self._pattern, self._framework = matrix._pattern, matrix._framework
        elif isinstance(matrix, Tensor) and matrix._pattern and matrix.stype != "row_sparse":
            self._pattern, self._framework = matrix._pattern, framework_of(matrix._values)
        elif entries := entries_of(matrix, as_graph=True):
            self._pattern, self._framework = to_graph(entries), framework_of(entries.indices)
        else:
            kind = repr(matrix) if isinstance(matrix, Tensor) else type(matrix).__name__
            raise Error(
                f"Graph takes a coo, csr or csc matrix, not {kind}; "
                "for lists of node ids, call Graph.from_edges"
            )
        if order == "storage" and not isinstance(matrix, Graph | Tensor):
            raise Error('Graph: order="storage" is for an opdock.Tensor')
        if order == "storage":
            self._pattern = self._pattern.reordered(None)
        elif order == "given" and (slots := self._pattern.given_slots()) is not None:
            src, dst = (ends[slots] for ends in self._ends())
            edges = Entries("csc", self.shape, None, dst, rows=src)
            self._pattern = to_graph(edges).to(self.device)

    @classmethod
    def from_edges(
        cls,
        src: Array,
        dst: Array,
        num_nodes: int | None = None,
        *,
        num_src: int | None = None,
        num_dst: int | None = None,
    ) -> Graph:
        """Edge k goes from src[k] to dst[k].

        Give `num_nodes`, or `num_src` and `num_dst` for a bipartite graph. With none of them, the
        largest id decides, except in an exported model, or if it is out of all proportion to the
        number of edges.
        """
        framework = framework_of(dst)
        is_recorded = framework.is_recording() and framework.owns(src)
        try:
            sizes = _given_sizes(num_nodes, num_src, num_dst)
        except Error as error:
            raise within("Graph.from_edges", error) from None
        if not sizes and is_recorded and not is_traced():
            raise Error(
                "Graph.from_edges: a traced list of edges cannot tell the number of nodes; "
                "give num_nodes, such as x.shape[0]"
            )
        num_src, num_dst = sizes or (_count_nodes(src, dst),) * 2
        if is_recorded:
            return cls._of(framework.record_edges(src, dst, (num_src, num_dst)), framework)
        graph = cls.__new__(cls)
        graph._values = None
        try:
            rows, columns = index_array("src", src), index_array("dst", dst)
            pattern = to_graph(Entries("csc", (num_src, num_dst), None, columns, rows=rows))
            graph._pattern = pattern.to(device_of(dst))
        except Error as error:
            raise Error(f"Graph.from_edges: {_in_graph_words(error)}", error.code) from None
        graph._framework = leading_framework([src, dst])
        return graph

    @classmethod
    def read(
        cls,
        path: str | os.PathLike[str],
        num_nodes: int | None = None,
        *,
        num_src: int | None = None,
        num_dst: int | None = None,
        relabel: bool = False,
        weights: bool = False,
        columns: str | None = None,
    ) -> Any:
        """Reads an edge list, plain or compressed. Edge k is the file's kth line of numbers.

        The nodes are counted as by `from_edges`. Instead, `relabel=True` numbers the ids that occur
        from 0, in ascending order. `columns` names the file's columns, as in "id,source,target".

        It returns the graph. With `relabel` or `weights` it returns a tuple: the graph, then the id
        of each node in the file, then the third column, each only if it was asked for.
        """
        try:
            sizes = _given_sizes(num_nodes, num_src, num_dst)
            if relabel and sizes:
                raise Error("relabel=True makes one node of each id, so give no number of nodes")
            if not isinstance(columns, str | None):
                raise Error(f'columns must be text such as "id,source,target", not {columns!r}')
            if isinstance(weights, str):
                raise Error(
                    f"weights must be True or False, not {weights!r}; to choose their column, name "
                    'it weight, as in columns="source,target,other,weight"'
                )
            shape = checked_shape(sizes) if sizes else (_native.UNKNOWN,) * 2
        except Error as error:
            raise within("Graph.read", error) from None
        with open(os.fspath(path), "rb") as file:
            try:
                handle, ids, values = _native.read_edges(
                    blocks_of(file), shape, relabel, weights, columns
                )
                if weights and values is None:
                    raise Error(
                        "the edges have no weights: expected a third column, a column that is "
                        "named weight, or dictionaries with the key 'weight'"
                    )
            except Error as error:
                raise within(os.fsdecode(path), error) from None
        graph = cls._of(Pattern.of(handle), framework_of(np.empty(0)))
        extras = [array for array in (ids, values) if array is not None]
        return (graph, *extras) if extras else graph

    @classmethod
    def _of(cls, pattern: Pattern, framework: Framework) -> Graph:
        graph = cls.__new__(cls)
        graph._pattern, graph._values, graph._framework = pattern, None, framework
        return graph

    @property
    def shape(self) -> tuple[int, ...]:
        """Sources by destinations."""
        return self._pattern.shape

    @property
    def num_src(self) -> int:
        return self.shape[0]

    @property
    def num_dst(self) -> int:
        return self.shape[1]

    @property
    def num_edges(self) -> int:
        return self._pattern.count_entries()

    @property
    def device(self) -> str:
        return self._pattern.handle.device

    def edges(self) -> tuple[Array, Array]:
        """The source and the destination of each edge, in the order of the edges' numbers."""
        ends = self._ends()
        return self._result(ends[0]), self._result(ends[1])

    def _parts(self) -> tuple[Array, ...]:
        """The arrays that a tracer may have replaced."""
        return (self._pattern.indices.symbolic_part,)

    def _ends(self) -> NDArray[np.int64]:
        ends = self._pattern.coordinates()
        numbers = self._pattern.index_array("edge_ids")
        if numbers is not None:
            ends[:, numbers] = ends.copy()
        return ends

    def in_degrees(self) -> Array:
        """The edges that arrive at each destination."""
        return self._degrees(1)

    def out_degrees(self) -> Array:
        """The edges that leave each source."""
        return self._degrees(0)

    def to(self, device: object) -> Graph:
        """The graph on "cpu", "cuda" or "cuda:N"."""
        pattern = self._pattern.to(parse_device(device))
        if pattern is self._pattern:
            return self
        graph = Graph(self)
        graph._pattern = pattern
        return graph

    def _degrees(self, dim: int) -> Array:
        pattern = self._pattern
        if pattern.indices.symbolic_part is not None and self._framework.is_recording():
            return self._framework.record_degrees(pattern, dim)
        if pattern.stype == ("csr", "csc")[dim]:
            return self._result(np.diff(pattern.index_array("indptr")).astype(np.int64))
        return self._result(np.bincount(pattern.index_array("indices"), minlength=self.shape[dim]))

    def _result(self, array: NDArray[Any]) -> Array:
        return self._framework.from_numpy(array, self.device)

    def __reduce__(self) -> tuple[Any, ...]:
        # torch hands a tensor to a new process as a file, which a temporary one has closed by the
        # time that the process starts. So only an empty array carries the framework and device.
        like = self._result(np.empty(0, np.int64))
        return _rebuild, (*self._ends(), *self.shape, self._pattern.given_slots(), like)

    def __repr__(self) -> str:
        try:
            count = self._pattern.indices.real_nnz
        except Error:  # Only a batch has no sizes.
            return "<a batch of opdock.Graph>"
        edges = f"at most {self._pattern.nnz}" if count is None else count
        return f"<opdock.Graph {self.num_src}x{self.num_dst}, {edges} edges>"


def _in_graph_words(error: Error) -> str:
    """The host speaks of a matrix, whose rows are the sources and columns the destinations."""
    if error._stray_index is None:
        return str(error)
    array, position, value, limit = error._stray_index
    argument, nodes = ("src", "sources") if array == "rows" else ("dst", "destinations")
    return f"{argument}[{position}] is {value}, but there are {limit} {nodes}"


def _given_sizes(num_nodes: Any, num_src: Any, num_dst: Any) -> tuple[Any, Any] | None:
    if num_src is None and num_dst is None:
        return None if num_nodes is None else (num_nodes, num_nodes)
    if num_nodes is not None or num_src is None or num_dst is None:
        raise Error("give either num_nodes, or both num_src and num_dst")
    return num_src, num_dst


def _count_nodes(*ends: Array) -> int:
    arrays = [index_array("node ids", ids) for ids in ends]
    count = max([0, *(int(ids.max()) + 1 for ids in arrays if len(ids))])
    edges = len(arrays[0])
    if count > _SPARE_NODES + _NODES_PER_EDGE * edges:
        raise Error(
            f"Graph.from_edges: the id {count - 1} is out of all proportion to {edges} "
            f"edge{'s' * (edges != 1)}. Number the ids from 0, as with ids, ends = "
            "numpy.unique([src, dst], return_inverse=True) and src, dst = ends.reshape(2, -1); "
            f"or give num_nodes={count} if there are so many nodes"
        )
    return count


def _rebuild(
    src: Array, dst: Array, num_src: int, num_dst: int, slots: Any = None, like: Array = None
) -> Graph:
    if like is not None:
        src, dst = (framework_of(like).from_numpy(ends, device_of(like)) for ends in (src, dst))
    graph = Graph.from_edges(src, dst, num_src=num_src, num_dst=num_dst)
    graph._pattern = graph._pattern.reordered(GivenOrder.of(slots))
    return graph
