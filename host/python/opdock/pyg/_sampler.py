"""opdock.pyg.NeighborSampler: what PyG's loaders call for each mini-batch."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any, SupportsIndex

from torch import Tensor, as_tensor
from torch_geometric import EdgeIndex, Index
from torch_geometric.data import Data, HeteroData
from torch_geometric.sampler import (
    BaseSampler,
    EdgeSamplerInput,
    HeteroSamplerOutput,
    NegativeSampling,
    NodeSamplerInput,
    NumNeighbors,
    SamplerOutput,
)
from torch_geometric.sampler.base import SubgraphType
from torch_geometric.sampler.neighbor_sampler import edge_sample, node_sample

import opdock
from opdock.pyg._loaders import watch_loaders
from opdock.pyg._typed_sample import EdgeType, Relation, TypedSample

_NODE = "node"  # A Data is sampled as if it had this one type of node, and one type of edge.
_EDGE = _NODE, "to", _NODE


class NeighborSampler(BaseSampler):  # type: ignore[misc]
    """Samples for `NeighborLoader` and `LinkNeighborLoader`, as their `neighbor_sampler`.

    The arguments mean what they do in those loaders, and a loader whose own differ is refused. It
    keeps its own copy of the edges and weights, and draws from torch's CPU generator.
    """

    __module__ = "opdock.pyg"

    def __init__(
        self,
        data: Data | HeteroData,
        num_neighbors: Sequence[int] | Mapping[EdgeType, Sequence[int]] | NumNeighbors,
        *,
        replace: bool = False,
        subgraph_type: str | SubgraphType = "directional",
        disjoint: bool = False,
        weight_attr: str | None = None,
        time_attr: str | None = None,
    ) -> None:
        _refuse_time("time_attr", time_attr)
        if isinstance(data, HeteroData):
            stores = dict(data.edge_items())
            self._sizes = {name: _count_nodes(store) for name, store in data.node_items()}
        elif isinstance(data, Data):
            stores, self._sizes = {_EDGE: data}, {_NODE: _count_nodes(data)}
        else:
            raise opdock.Error(
                f"NeighborSampler: data must be a Data or HeteroData, not a {type(data).__name__}; "
                "a FeatureStore with a GraphStore is not supported"
            )
        if weight_attr is not None and not any(weight_attr in each for each in stores.values()):
            raise opdock.Error(
                f"NeighborSampler: weight_attr is {weight_attr!r}, but no edges have that attribute"
            )
        self._is_hetero = isinstance(data, HeteroData)
        self._plugin = opdock.load("graph")
        self._relations = {
            edge_type: self._relation(edge_type, store, weight_attr)
            for edge_type, store in stores.items()
        }
        self.num_neighbors = num_neighbors
        self.replace, self.disjoint, self._weight_attr = replace, disjoint, weight_attr
        self.subgraph_type = SubgraphType(subgraph_type)

    def _relation(self, edge_type: EdgeType, store: Any, weight_attr: str | None) -> Relation:
        owner = (
            f"NeighborSampler: data[{edge_type}]" if self._is_hetero else "NeighborSampler: data"
        )
        if "edge_index" not in store:
            raise opdock.Error(f"{owner} has no edge_index; an adj_t is not supported in its place")
        if missing := {edge_type[0], edge_type[2]} - {*self._sizes}:
            raise opdock.Error(f"{owner} needs the node type {min(missing)!r}; set its num_nodes")
        edges = as_tensor(_plain(store.edge_index)).cpu()
        if edges.shape[:-1] != (2,):
            raise opdock.Error(
                f"{owner}: edge_index must have the shape (2, edges), not {tuple(edges.shape)}"
            )
        try:
            graph = opdock.Graph.from_edges(
                *edges,
                num_src=self._sizes[edge_type[0]],
                num_dst=self._sizes[edge_type[2]],
            )
            if weight_attr is None or weight_attr not in store:
                return Relation(graph, None)
            weights = as_tensor(store[weight_attr]).detach().cpu().double()
            return Relation(graph, self._plugin.prepare_weights(graph, weights))
        except opdock.Error as error:
            raise opdock.Error(f"{owner}: {error}", error.code) from None

    @property
    def num_neighbors(self) -> NumNeighbors:
        return self._num_neighbors

    @num_neighbors.setter
    def num_neighbors(self, given: Any) -> None:
        counts = given if isinstance(given, NumNeighbors) else NumNeighbors(given)
        if isinstance(counts.values, dict) and not self._is_hetero:
            raise opdock.Error("NeighborSampler: for a Data, num_neighbors is a list, not a dict")
        lists = counts.values.values() if isinstance(counts.values, dict) else [counts.values]
        for each in lists if counts.default is None else [*lists, counts.default]:
            is_list = isinstance(each, list | tuple)
            if not (is_list and all(isinstance(k, SupportsIndex) for k in each)):
                raise opdock.Error(
                    "NeighborSampler: num_neighbors must be a list with an integer for each hop, "
                    f"such as [15, 10], not {each!r}"
                )
        # A NumNeighbors remembers its first answer, which may have been for other edge types.
        fanouts = NumNeighbors(counts.values, counts.default).get_values([*self._relations])
        if any(fanout < -1 for each in fanouts.values() for fanout in each):
            raise opdock.Error(
                f"NeighborSampler: num_neighbors is {counts.values}, but each number must be 0 or "
                "more, or -1 for all"
            )
        self._num_neighbors = counts
        self._fanouts = {edge_type: [*each] for edge_type, each in fanouts.items()}

    def _check_loader(self, loader: str, given: dict[str, Any]) -> None:
        """Refuses an argument of the loader that would have no effect."""
        _refuse_time("time_attr", given.get("time_attr"))
        ours = {
            "num_neighbors": self._fanouts,
            "replace": self.replace,
            "disjoint": self.disjoint,
            "weight_attr": self._weight_attr,
            "subgraph_type": SubgraphType(self.subgraph_type),
        }
        asked = {name: given[name] for name in ours if given.get(name) is not None}
        if "num_neighbors" in asked:
            other = copy.copy(self)
            other.num_neighbors = asked["num_neighbors"]
            asked["num_neighbors"] = other._fanouts
        if "subgraph_type" in asked:
            asked["subgraph_type"] = SubgraphType(asked["subgraph_type"])
        if not given.get("directed", True):  # PyG's older way to ask for this
            asked["subgraph_type"] = SubgraphType.induced
        for name, value in asked.items():
            if value != ours[name]:
                raise opdock.Error(
                    f"{loader}: its {name} differs from its sampler's, and would be ignored; "
                    f"give opdock.pyg.NeighborSampler the same {name}"
                )

    def sample_from_nodes(self, index: NodeSamplerInput) -> SamplerOutput | HeteroSamplerOutput:
        _refuse_time("input_time", index.time)
        return self._directed_as_asked(node_sample(index, self._sample))

    def sample_from_edges(
        self, index: EdgeSamplerInput, neg_sampling: NegativeSampling | None = None
    ) -> SamplerOutput | HeteroSamplerOutput:
        _refuse_time("edge_label_time", index.time)
        sizes = self._sizes if self._is_hetero else self._sizes[_NODE]
        out = edge_sample(index, self._sample, sizes, self.disjoint, None, neg_sampling)
        return self._directed_as_asked(out)

    def _directed_as_asked(self, out: Any) -> Any:
        is_bidirectional = SubgraphType(self.subgraph_type) == SubgraphType.bidirectional
        return out.to_bidirectional() if is_bidirectional else out

    def _sample(self, seeds: Any, _: None) -> SamplerOutput | HeteroSamplerOutput:
        if isinstance(seeds, dict) != self._is_hetero:
            kind = "HeteroData" if self._is_hetero else "Data"
            raise opdock.Error(f"NeighborSampler: it was made for a {kind}, but not its loader")
        is_induced = SubgraphType(self.subgraph_type) == SubgraphType.induced
        if not (self._is_hetero or self.disjoint or is_induced):
            return self._sample_in_one_call(_plain(seeds))
        by_type = seeds if self._is_hetero else {_NODE: seeds}
        by_type = {name: _plain(ids) for name, ids in by_type.items()}
        sample = TypedSample(self._plugin, self._relations, self._sizes, by_type, self.disjoint)
        for fanouts in zip(*self._fanouts.values(), strict=True):
            sample.add_hop(dict(zip(self._fanouts, fanouts, strict=True)), self.replace)
        out = sample.induced() if is_induced else sample.directional()
        return out if self._is_hetero else _without_types(out)

    def _sample_in_one_call(self, seeds: Tensor) -> SamplerOutput:
        graph, weights = self._relations[_EDGE]
        *arrays, node_counts, edge_counts = self._plugin.sample_subgraph(
            graph, seeds, weights, fanouts=self._fanouts[_EDGE], replace=self.replace
        )
        return SamplerOutput(
            *arrays, num_sampled_nodes=node_counts.tolist(), num_sampled_edges=edge_counts.tolist()
        )


watch_loaders(NeighborSampler, NeighborSampler._check_loader)


def _refuse_time(name: str, value: object) -> None:
    if value is not None:
        raise opdock.Error(
            f"NeighborSampler: {name} is set, but temporal sampling is not supported; "
            "PyG's own sampler does that, with pyg-lib"
        )


def _plain(ids: Any) -> Tensor:
    plain: Tensor = ids.as_tensor() if isinstance(ids, EdgeIndex | Index) else ids
    return plain


def _count_nodes(store: Any) -> int:
    if (count := store.num_nodes) is None:
        raise opdock.Error(f"NeighborSampler: PyG cannot count the nodes of {store}; set num_nodes")
    return int(count)


def _without_types(out: HeteroSamplerOutput) -> SamplerOutput:
    return SamplerOutput(
        node=out.node[_NODE],
        row=out.row[_EDGE],
        col=out.col[_EDGE],
        edge=out.edge[_EDGE],
        batch=out.batch and out.batch[_NODE],
        num_sampled_nodes=out.num_sampled_nodes and out.num_sampled_nodes[_NODE],
        num_sampled_edges=out.num_sampled_edges and out.num_sampled_edges[_EDGE],
    )
