"""Keeps Dynamo from compiling the package's eager code.

After a graph break, Dynamo compiles each Python function that is called. It would make pieces of
ours into graphs, slowly and with warnings, and would run our NumPy code as torch's. A mark on a
function's code stops that for it and for all that it calls, at no cost to a call. Dynamo can still
inline a marked function into its caller's graph. `torch.compiler.disable` would forbid that too.
"""

from __future__ import annotations

import inspect

import torch

from opdock._frameworks.torch import autograd, parameters
from opdock._graph import Graph
from opdock._operator import Operator
from opdock._tensor import Tensor, tensor


def mark_entry_points(framework: type) -> None:
    frames = torch._C._dynamo.eval_frame
    if not hasattr(frames, "set_code_exec_strategy"):
        return
    skip_all = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
    classes = (
        *Operator.__bases__,
        *framework.__mro__,
        Tensor,
        Graph,
        parameters.Following,
        autograd.Recorded,
    )
    for member in [tensor, *(each for cls in classes for each in vars(cls).values())]:
        function = getattr(member, "fget", getattr(member, "__func__", member))
        if inspect.isfunction(function) and function.__module__.startswith("opdock"):
            frames.set_code_exec_strategy(function.__code__, skip_all)
