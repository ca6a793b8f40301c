"""The hooks that lead from a layer to its adapter. Pickles name these functions."""

from __future__ import annotations

from typing import Any

import torch
from torch_geometric.nn import MessagePassing


def before_forward(layer: MessagePassing, args: Any, kwargs: Any) -> Any:
    if layer._opdock.layer is not layer:  # This is a shallow copy, such as DataParallel makes.
        type(layer._opdock)(layer).install()
    if torch.compiler.is_compiling():
        return None
    # A later hook could change the arguments.
    is_last = next(reversed(layer._forward_pre_hooks.values())) is before_forward
    return layer._opdock.begin(args, kwargs) if is_last else None


def before_propagate(layer: MessagePassing, inputs: Any) -> Any:
    return layer._opdock.unpack(*inputs)


def before_sparse_product(layer: MessagePassing, inputs: Any) -> None:
    layer._opdock.note(False, "PyG multiplies by this sparse adjacency itself")


def after_forward(layer: MessagePassing, args: Any, result: Any) -> None:
    if not torch.compiler.is_compiling():
        layer._opdock.end()
