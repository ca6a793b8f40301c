"""Adapters for GATConv, GATv2Conv and TransformerConv.

GAT and GATv2 run as one kernel where nobody needs the attention weights. Otherwise the weights
are built, and torch drops them out, so that a seed gives the masks that it gives in PyG.
"""

from __future__ import annotations

import math
import threading
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import dropout, leaky_relu
from torch_geometric.nn import aggr

from opdock.pyg import _hooks
from opdock.pyg._edges import Edges
from opdock.pyg._known import Known
from opdock.pyg._messages import Messages

# `adapter` is that of the running forward, if its caller has not asked for the weights.
running = threading.local()


class Scores(NamedTuple):
    """Takes the place of the weights between `edge_update` and `aggregate`."""

    edges: Edges
    by_src: Tensor
    by_dst: Tensor


class Attended(NamedTuple):
    scores: Scores
    values: Messages


class Attention(Known):
    def ends(self, by_src: Any, by_dst: Any, index: Tensor, num_dst: int | None) -> Scores | None:
        """The edges and what is gathered at their two ends, if the kernels can take them."""
        if not isinstance(by_src, Messages) or not isinstance(by_dst, Messages):
            return None
        if by_src.dim != 0 or by_dst.source.shape[0] != num_dst:
            return None
        edges = self.edges(by_src, index, num_dst)
        return None if edges is None else Scores(edges, by_src.source, by_dst.source)

    def dropped(self, weights: Tensor) -> Tensor:
        return dropout(weights, p=self.layer.dropout, training=self.layer.training)


class Gat(Attention):
    METHODS: ClassVar[tuple[str, ...]] = (*Known.METHODS, "edge_update")
    GATHERED: ClassVar[str] = "alpha"
    WEIGHTS_ARGUMENT: ClassVar[int] = 4  # The place of return_attention_weights in forward.

    def logits(self, edges: Edges, by_src: Tensor, by_dst: Tensor) -> Tensor:
        return leaky_relu(edges.add(by_src, by_dst), self.layer.negative_slope)

    def fused(self, scores: Scores, values: Tensor) -> Tensor:
        edges, slope = scores.edges, self.layer.negative_slope

        def formula(by_src: Tensor, by_dst: Tensor, values: Tensor) -> Tensor:
            weights = edges.softmax(leaky_relu(edges.add(by_src, by_dst), slope))
            return edges.sum(values, weights.unsqueeze(-1), "sum")

        return edges.attend("attention", formula, scores.by_src, scores.by_dst, values, slope=slope)

    def add_hooks(self) -> None:
        super().add_hooks()
        self.layer.register_forward_hook(_hooks.after_forward, always_call=True)

    def begin(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        asked = *args[self.WEIGHTS_ARGUMENT :], kwargs.get("return_attention_weights")
        running.adapter = None if any(asked) else self

    def end(self) -> None:
        running.adapter = None

    def can_skip_weights(self) -> bool:
        layer = self.layer
        return (
            not torch.compiler.is_compiling()
            and getattr(running, "adapter", None) is self
            and type(layer.aggr_module) is aggr.SumAggregation
            and not (layer.training and layer.dropout)
            and not (layer._propagate_forward_pre_hooks or layer._propagate_forward_hooks)
            and (layer.negative_slope == 0 or 1e-30 < abs(layer.negative_slope) < 1e30)
        )

    def edge_update(self, *args: Any, **kwargs: Any) -> Any:
        scores = None
        if kwargs.get("edge_attr") is None and not args:
            by_src, by_dst = kwargs[f"{self.GATHERED}_j"], kwargs[f"{self.GATHERED}_i"]
            scores = self.ends(by_src, by_dst, kwargs["index"], kwargs["dim_size"])
        if scores is None:
            return self.original("edge_update", args, kwargs)
        return scores if self.can_skip_weights() else self.build_weights(scores)

    def build_weights(self, scores: Scores) -> Tensor:
        return self.dropped(scores.edges.softmax(self.logits(*scores)))

    def weights(self, arguments: dict[str, Any]) -> Tensor | None:
        return arguments["alpha"].unsqueeze(-1)

    def message(self, *args: Any, **kwargs: Any) -> Any:
        if isinstance(kwargs.get("alpha"), Scores):
            return Attended(kwargs["alpha"], kwargs["x_j"])
        return super().message(*args, **kwargs)

    def aggregate(
        self, inputs: Any, index: Tensor, ptr: Tensor | None = None, dim_size: int | None = None
    ) -> Tensor:
        if isinstance(inputs, Attended):
            scores, values = inputs
            if isinstance(values, Messages) and dim_size == scores.edges.num_dst:
                self.note(True, "attention")
                return self.fused(scores, values.source)
            inputs = self.message(x_j=values, alpha=self.build_weights(scores))
        return super().aggregate(inputs, index, ptr, dim_size)


class GatV2(Gat):
    GATHERED: ClassVar[str] = "x"
    WEIGHTS_ARGUMENT: ClassVar[int] = 3

    def logits(self, edges: Edges, by_src: Tensor, by_dst: Tensor) -> Tensor:
        return (super().logits(edges, by_src, by_dst) * self.layer.att).sum(-1)

    def fused(self, scores: Scores, values: Tensor) -> Tensor:
        edges, slope = scores.edges, self.layer.negative_slope

        def formula(by_src: Tensor, by_dst: Tensor, att: Tensor) -> Tensor:
            weights = edges.softmax((leaky_relu(edges.add(by_src, by_dst), slope) * att).sum(-1))
            return edges.sum(by_src, weights.unsqueeze(-1), "sum")

        att = self.layer.att[0]
        return edges.attend("attention_v2", formula, values, scores.by_dst, att, slope=slope)


class Transformer(Attention):
    def message(self, *args: Any, **kwargs: Any) -> Any:
        layer, values = self.layer, kwargs.get("value_j")
        if not isinstance(values, Messages):
            return self.original("message", args, kwargs)
        if layer.lin_edge is not None or kwargs["edge_attr"] is not None:
            self.note(False, "it adds edge features to its messages")
            return self.original("message", args, kwargs)
        scores = self.ends(kwargs["key_j"], kwargs["query_i"], kwargs["index"], kwargs["size_i"])
        if scores is None:
            self.note(False, "its edges do not fit its nodes")
            return self.original("message", args, kwargs)
        logits = scores.edges.dot(scores.by_src, scores.by_dst / math.sqrt(layer.out_channels))
        layer._alpha = scores.edges.softmax(logits.squeeze(-1))
        weights = self.dropped(layer._alpha).unsqueeze(-1)
        return Messages(values.source, 0, values.index, weights)
