"""What takes the place of a layer's gather, `message` and `aggregate`.

PyG's `propagate` still runs, and so still settles sizes, flow, pairs of features and the format of
the edges. None of its hooks can skip the gather or reach into a compiled model. So an adapter sets
these three methods on the one instance: the gather describes its rows, and `aggregate` gives the
description to a kernel.
"""

from __future__ import annotations

import functools
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn.modules import module as modules
from torch_geometric import Index
from torch_geometric.nn import MessagePassing, aggr

import opdock
from opdock.pyg import _hooks
from opdock.pyg._compiled import CompiledEdges
from opdock.pyg._deferred import FLOATS, PLAIN_TYPES, Deferred, Node, run_message
from opdock.pyg._edges import Edges
from opdock.pyg._graphs import shared_cache
from opdock.pyg._messages import Messages, built

MOST_NODES_PER_EDGE = 4
REDUCERS = {
    aggr.SumAggregation: "sum",
    aggr.MeanAggregation: "mean",
    aggr.MaxAggregation: "max",
    aggr.MinAggregation: "min",
}


def _plain(index: Tensor) -> Tensor:
    return index.as_tensor() if isinstance(index, Index) else index


def foreign_method(kind: type, names: tuple[str, ...]) -> str | None:
    """The first of these that is not PyG's code. A wrapper can copy `__module__`, but not this."""
    for name in names:
        home = getattr(getattr(kind, name), "__globals__", {}).get("__name__", "")
        if not home.startswith("torch_geometric."):
            return name
    return None


def mode_obstacle() -> str | None:
    if torch.compiler.is_exporting() or torch.jit.is_tracing():
        return "the model is being exported"
    if torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0:
        return "it runs under torch.func or in forward mode"
    if not torch.compiler.is_compiling() and torch._C._len_torch_dispatch_stack():
        return "a dispatch mode is watching torch's operators"
    return None


def tensor_obstacle(source: Tensor, index: Tensor) -> str | None:
    if not (source.is_cpu and index.is_cpu):
        return f"its inputs are on {source.device.type}, and only the CPU is accelerated"
    if type(source) not in PLAIN_TYPES or source.layout != torch.strided:
        return "its features are not an ordinary dense tensor"
    if source.dtype not in FLOATS:
        return f"its features are {source.dtype}"
    if type(index) is not Tensor or index.dtype not in (torch.int32, torch.int64):
        return "its edges are not an ordinary tensor of int32 or int64"
    if torch.compiler.is_compiling():  # A test of a size that depends on data would not compile.
        return None
    return None if source.numel() and index.numel() else "it has no edges or no features"


class Adapter:
    """Serves any layer, by running its own `message` on deferred tensors."""

    METHODS: ClassVar[tuple[str, ...]] = "_index_select", "message", "aggregate"
    ASSUMED: ClassVar[tuple[str, ...]] = "aggregate", "_index_select"  # to be as PyG wrote them

    def __init__(self, layer: MessagePassing) -> None:
        self.layer, self.cache = layer, shared_cache()
        self.outcome: tuple[bool, str] | None = None  # Was the last eager call fused, and how?

    def install(self) -> None:
        vars(self.layer).update({name: getattr(self, name) for name in self.METHODS}, _opdock=self)

    def add_hooks(self) -> None:
        self.layer.register_forward_pre_hook(_hooks.before_forward, with_kwargs=True)
        self.layer.register_message_and_aggregate_forward_pre_hook(_hooks.before_sparse_product)

    def begin(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Sees the arguments of an eager `forward`, and may return others."""

    def note(self, is_fused: bool, detail: str) -> None:
        if not torch.compiler.is_compiling():
            self.outcome = is_fused, detail

    def obstacle(self) -> str | None:
        """What keeps the layer from being fused, whatever its inputs are."""
        layer, module = self.layer, self.layer.aggr_module
        if layer.explain:
            return "it is being explained"
        if (
            layer._message_forward_pre_hooks
            or layer._message_forward_hooks
            or layer._aggregate_forward_pre_hooks
            or layer._edge_update_forward_pre_hooks
            or layer._edge_update_forward_hooks
        ):
            return "a hook reads its messages"
        if type(module) not in REDUCERS:
            return f"there is no kernel for its aggregation, {type(module).__name__}"
        if (
            module._forward_pre_hooks
            or module._forward_hooks
            or module._backward_pre_hooks
            or module._backward_hooks
            or modules._global_forward_pre_hooks
            or modules._global_forward_hooks
            or modules._global_backward_pre_hooks
            or modules._global_backward_hooks
        ):
            return "its aggregation has a hook"
        if (
            "forward" in module.__dict__
            or "reduce" in module.__dict__
            or foreign_method(type(module), ("forward", "reduce"))
        ):
            return "a method of its aggregation has been replaced"
        if replaced := foreign_method(type(layer), self.ASSUMED):
            return f"its {replaced}() has been replaced"
        if not torch.compiler.is_compiling():
            for name in self.METHODS:
                if getattr(getattr(layer, name), "__self__", None) is not self:
                    return f"its {name}() has been replaced"
        return None

    def edges(self, messages: Messages, index: Tensor, num_dst: int | None) -> Edges | None:
        """The edges from the gathered rows to `index`, or None where PyG should raise."""
        src, dst = messages.index, _plain(index)
        if num_dst is None or tensor_obstacle(messages.source, dst):
            return None
        if torch.compiler.is_compiling():
            return CompiledEdges(src, dst, num_dst)
        num_src = messages.source.shape[messages.dim]
        try:
            return Edges(self.cache.find(src.numpy(), dst.numpy(), num_src, int(num_dst)))
        except opdock.Error:
            return None

    def describe(self, messages: Messages) -> Any:
        """What `message` is to get for a gather."""
        source, dim, index = messages.source, messages.dim, messages.index
        if torch.compiler.is_compiling():
            return messages.build()
        if source.shape[dim] > MOST_NODES_PER_EDGE * len(index):
            self.note(False, "it has so few edges that gathering them is quicker")
            return messages.build()
        # The method might write into the features before it uses their rows.
        return Node(Messages(source.clone(), dim, index)).defer()

    def kept(self, x: Tensor) -> Tensor:
        """The features for backward to keep. They must be a copy if the model can reach them."""
        return x

    def _index_select(self, source: Tensor, index: Tensor) -> Any:
        layer, ids = self.layer, _plain(index)
        if obstacle := mode_obstacle() or tensor_obstacle(source, ids) or self.obstacle():
            self.note(False, obstacle)
            return type(layer)._index_select(layer, source, index)
        return self.describe(Messages(source, layer.node_dim % source.dim(), ids))

    def message(self, *args: Any, **kwargs: Any) -> Any:
        layer = self.layer
        if torch.compiler.is_compiling():
            return type(layer).message(layer, *args, **kwargs)
        nodes = [x._node for x in kwargs.values() if type(x) is Deferred]
        if not nodes and self.outcome:
            return type(layer).message(layer, *args, **kwargs)
        result = run_message(functools.partial(type(layer).message, layer, *args), kwargs)
        causes = [node.cause for node in nodes if node.value is not None]
        if causes:  # aggregate() has the last word, if the result is deferred all the same.
            self.note(False, f"a tensor that message() gathers {causes[-1]}")
        else:
            self.note(False, "its messages are not rows of its nodes")
        return result

    def aggregate(
        self, inputs: Any, index: Tensor, ptr: Tensor | None = None, dim_size: int | None = None
    ) -> Tensor:
        layer, messages = self.layer, inputs
        if type(inputs) is Deferred and inputs._node.value is None:
            messages = inputs._node.messages
        if isinstance(messages, Messages):
            result = self.reduce(messages, index, ptr, dim_size)
            if result is not None:
                return result
        return type(layer).aggregate(layer, built(inputs), index, ptr, dim_size)

    def reduce(
        self, messages: Messages, index: Tensor, ptr: Tensor | None, dim_size: int | None
    ) -> Tensor | None:
        layer, dim, weights = self.layer, messages.dim, messages.weights
        reducer = REDUCERS[type(layer.aggr_module)]
        is_extreme = reducer in ("max", "min")
        if is_extreme and weights is not None:
            self.note(False, f"there is no exact kernel for the {reducer} of weighted messages")
            return None
        if is_extreme and (
            torch.compiler.is_compiling() or (ptr is not None and layer.aggr_module._deterministic)
        ):
            self.note(False, f"PyG's deterministic {reducer} treats ties in its own way")
            return None
        if layer.node_dim not in (dim, dim - len(messages.shape)):
            self.note(False, "message() moves the edges away from node_dim")
            return None
        edges = self.edges(messages, index, dim_size)
        if edges is None:
            self.note(False, "its edges do not fit its nodes")
            return None

        x = messages.source.movedim(dim, 0) if dim else messages.source
        if (is_extreme or weights is not None) and torch.is_grad_enabled():
            x = self.kept(x)
        if is_extreme:
            result = edges.extreme(x, reducer)
        else:
            weights = weights.movedim(dim, 0) if dim and weights is not None else weights
            result = edges.sum(x, weights, reducer)
        self.note(True, reducer if weights is None else f"weighted {reducer}")
        if messages.shape != messages.gathered_shape:
            return result.view(edges.num_dst, *messages.shape[1:])
        return result.movedim(0, dim).contiguous() if dim else result
