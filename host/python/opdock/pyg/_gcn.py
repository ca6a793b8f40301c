"""The adapter for GCNConv, which would spend half of each call in normalising the same graph."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch_geometric.nn.conv.gcn_conv import gcn_norm

from opdock.pyg import _hooks
from opdock.pyg._adapter import mode_obstacle, tensor_obstacle
from opdock.pyg._known import Convolution


class Normalised(NamedTuple):
    """`forward` normalises only tensors, and so hands this to `propagate` as it is."""

    edge_index: Tensor
    edge_weight: Tensor


class Gcn(Convolution):
    def add_hooks(self) -> None:
        super().add_hooks()
        self.layer.register_propagate_forward_pre_hook(_hooks.before_propagate)

    def unpack(self, edges: Any, size: Any, arguments: dict[str, Any]) -> Any:
        """Sees the arguments of `propagate`, and may return others."""
        if type(edges) is not Normalised:
            return None
        return edges.edge_index, size, {**arguments, "edge_weight": edges.edge_weight}

    def is_unwatched(self) -> bool:
        """Whether only PyG's own methods will see the arguments, and the tensors of the cache."""
        layer = self.layer
        return not (
            "forward" in vars(layer)
            or layer._forward_hooks
            or layer._propagate_forward_hooks
            or layer._aggregate_forward_hooks
            or [*layer._propagate_forward_pre_hooks.values()] != [_hooks.before_propagate]
            or self.obstacle()
            or mode_obstacle()
        )

    def begin(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        layer = self.layer
        given = {**dict(zip(("x", "edge_index", "edge_weight"), args, strict=False)), **kwargs}
        x, edges = given.get("x"), given.get("edge_index")
        if not layer.normalize or layer.cached or layer._cached_edge_index is not None:
            return None
        if given.get("edge_weight") is not None or not self.is_unwatched():
            return None
        if not isinstance(x, Tensor) or not isinstance(edges, Tensor) or tensor_obstacle(x, edges):
            return None
        if edges.layout != torch.strided or edges.shape[:-1] != (2,):
            return None
        nodes = x.size(layer.node_dim)
        src, dst = edges.numpy()
        derived = self.cache.find(src, dst, nodes, nodes).derived
        settings = layer.improved, layer.add_self_loops, layer.flow, x.dtype
        if (found := derived.get(key := (*settings, edges.dtype))) is None:
            with torch.inference_mode(False):  # A later call may need them for backward.
                found = Normalised(*gcn_norm(edges.clone(), None, nodes, *settings))
            derived[key] = found
        if len(args) > 1:
            return (x, found, *args[2:]), kwargs
        return args, {**kwargs, "edge_index": found}
