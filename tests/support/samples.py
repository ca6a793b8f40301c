"""Calls that the checker's sampler draws from an operator's samples, by way of draw_calls.c."""

import os
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import opdock

PROGRAM = Path(os.environ["OPDOCK_BUILD"]) / "tests" / "draw_calls"


@dataclass
class Call:
    description: str  # a sample line that gives calls like this one
    inputs: dict = field(default_factory=dict)
    attributes: dict = field(default_factory=dict)


def draw_calls(plugin, operator, calls_per_sample, sizes="small"):
    """The same calls each time, with floats as float64. "large" puts two sizes in the hundreds."""
    words = [PROGRAM, plugin.path, operator.__name__, sizes, str(calls_per_sample)]
    calls = []
    for line in subprocess.check_output(words, text=True).splitlines():
        key, _, text = line.partition(" ")
        if key == "call":
            calls.append(Call(text))
        elif key == "attribute":
            name, _, value = text.partition("=")
            calls[-1].attributes[name] = value
        elif key == "input":
            fields = calls[-1].inputs[text] = {}
        else:
            fields[key] = text if key in ("stype", "dtype") else np.array(text.split(), float)
    for call in calls:
        call.inputs = {name: _tensor(**fields) for name, fields in call.inputs.items()}
    return calls


def _tensor(stype, shape=(), indptr=(), indices=(), edge_ids=None, dtype=None, values=None):
    shape = tuple(map(int, shape))
    indptr, indices = np.array(indptr, np.int64), np.array(indices, np.int64)
    if dtype is None:
        return _graph(stype, shape, indptr, indices, edge_ids)
    values = values.astype(dtype)
    if stype == "dense":
        return opdock.tensor(values.reshape(shape))
    if stype == "row_sparse":
        return opdock.Tensor.from_rows(values.reshape(len(indices), *shape[1:]), indices, shape)
    make = {"csr": opdock.Tensor.from_csr, "csc": opdock.Tensor.from_csc}[stype]
    return make(values, indices, indptr, shape)


def _graph(stype, shape, indptr, indices, edge_ids):
    lines = np.repeat(np.arange(len(indptr) - 1), np.diff(indptr))
    src, dst = {"csr": (lines, indices), "csc": (indices, lines)}[stype]
    order = slice(None) if edge_ids is None else np.argsort(edge_ids)
    return opdock.Graph.from_edges(src[order], dst[order], num_src=shape[0], num_dst=shape[1])
