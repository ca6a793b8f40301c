"""accelerate() and report()."""

from __future__ import annotations

import copyreg
from typing import Any, NamedTuple, TypeVar

import torch
from torch_geometric import nn

from opdock.pyg import _attention
from opdock.pyg._adapter import Adapter, foreign_method
from opdock.pyg._gcn import Gcn
from opdock.pyg._known import Convolution, Known

Model = TypeVar("Model", bound=torch.nn.Module)

_CONVOLUTIONS = (
    *(nn.APPNP, nn.ARMAConv, nn.ChebConv, nn.ClusterGCNConv, nn.GatedGraphConv, nn.GCN2Conv),
    *(nn.GINConv, nn.GraphConv, nn.LGConv, nn.MFConv, nn.MixHopConv, nn.PDNConv),
    *(nn.SAGEConv, nn.SGConv, nn.SignedConv, nn.SimpleConv, nn.SSGConv, nn.TAGConv),
)
# A subclass may do anything, so only these very classes are taken as known.
_ADAPTERS: dict[type, type[Adapter]] = {
    **dict.fromkeys(_CONVOLUTIONS, Convolution),
    nn.GCNConv: Gcn,
    nn.GATConv: _attention.Gat,
    nn.GATv2Conv: _attention.GatV2,
    nn.TransformerConv: _attention.Transformer,
}


def _adapter_type(layer: nn.MessagePassing) -> type[Adapter]:
    kind = type(layer)
    return Adapter if foreign_method(kind, Known.ASSUMED) else _ADAPTERS.get(kind, Adapter)


def _reduce(adapter: Adapter) -> tuple[Any, ...]:
    """A copy or a pickle holds neither an adapter's class nor its fields, so both may change."""
    return _rebuild, (adapter.layer, isinstance(adapter, Known))


def _rebuild(layer: nn.MessagePassing, is_known: bool) -> Adapter:
    """Pickles name this function. The layer has none of its attributes yet."""
    return (_ADAPTERS[type(layer)] if is_known else Adapter)(layer)


for _kind in [*_ADAPTERS.values(), Adapter]:
    copyreg.pickle(_kind, _reduce)


def _refusal(layer: nn.MessagePassing) -> str | None:
    """Why the layer can have no adapter."""
    for name in "aggregate", "_index_select":
        if getattr(type(layer), name) is not getattr(nn.MessagePassing, name):
            return f"it has its own {name}()"
    for name in _adapter_type(layer).METHODS:
        if name in vars(layer):
            return f"its {name}() has been replaced"
    return None


def accelerate(model: Model) -> Model:
    """Makes the model's message-passing layers run on opdock's kernels, and returns that model.

    Its outputs, gradients and `state_dict` stay the same, but for rounding. What the kernels cannot
    do exactly is left to PyG, and `report` says why. No class and no other model is changed.
    """
    for layer in _layers(model, "accelerate").values():
        if "_opdock" not in vars(layer) and not _refusal(layer):
            adapter = _adapter_type(layer)(layer)
            adapter.install()
            adapter.add_hooks()
    return model


class Verdict(NamedTuple):
    """`fused` is None while only a call can tell. `detail` names the kernel, or the obstacle."""

    layer: str
    fused: bool | None
    detail: str

    def __str__(self) -> str:
        state = {True: "fused", False: "left to PyG", None: "undecided"}[self.fused]
        return f"{self.layer}, {state}: {self.detail}"


class Report(dict[str, Verdict]):
    """Prints a line for each layer."""

    def __repr__(self) -> str:
        lines = [f"{name or '(the model)'}: {verdict}" for name, verdict in self.items()]
        return "\n".join(lines) or "The model has no MessagePassing layer."


def report(model: torch.nn.Module) -> Report:
    """Maps the name of each message-passing layer to whether it is fused, and if not, why.

    That can depend on the inputs, so it describes each last `propagate` outside `torch.compile`.
    """
    layers = _layers(model, "report").items()
    return Report({name: Verdict(type(each).__name__, *_judge(each)) for name, each in layers})


def _judge(layer: nn.MessagePassing) -> tuple[bool | None, str]:
    adapter: Adapter | None = vars(layer).get("_opdock")
    if adapter is None:
        return False, _refusal(layer) or "accelerate() has not been called on it"
    if obstacle := adapter.obstacle():
        return False, obstacle
    is_fused = True if isinstance(adapter, Known) else None
    return adapter.outcome or (is_fused, "it has not run yet, or only under torch.compile")


def _layers(model: torch.nn.Module, caller: str) -> dict[str, nn.MessagePassing]:
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"opdock.pyg.{caller} takes a torch.nn.Module, not {type(model).__name__}")
    modules = model.named_modules()
    return {name: each for name, each in modules if isinstance(each, nn.MessagePassing)}
