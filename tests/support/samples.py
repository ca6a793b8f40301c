"""Calls that the checker's sampler draws from an operator's samples, by way of draw_calls.c, and
what it takes to make the same call in two frameworks."""

import os
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

import numpy as np
import opdock

BUILD = Path(os.environ["OPDOCK_BUILD"])
PROGRAM = BUILD / "tests" / "draw_calls"
EMULATOR = os.environ.get("MESON_EXE_WRAPPER", "").split()


@dataclass
class Call:
    description: str  # a sample line that gives calls like this one
    inputs: dict = field(default_factory=dict)
    attributes: dict = field(default_factory=dict)


def as_tuple(results):
    return () if results is None else results if type(results) is tuple else (results,)


def numpy_key(key):
    """Gives this key to each `vjp` on NumPy's arrays in the block. No public call takes one."""
    return mock.patch(
        "opdock._frameworks.numpy.NumPy.run", lambda *call: opdock._native.forward(*call, key)
    )


def key_of_jax(key):
    """The number that a kernel gets for a key of jax.random."""
    import jax

    return int(np.asarray(jax.random.bits(key, (2,), "uint32")).view("u8")[0])


def built_plugins():
    """Loads the bundled plugins and the examples. A link is there before its plugin is built."""
    files = [*BUILD.glob("host/opdock/plugins/*.so"), *BUILD.glob("example_ops/*.so")]
    return [opdock.load(file) for file in sorted(files) if file.exists()]


def draw_calls(plugin, operator, calls_per_sample, sizes="small"):
    """The same calls each time, with floats as float64. "large" puts two sizes in the hundreds."""
    return _calls(plugin, operator, sizes, calls_per_sample)


def draw_varied_calls(plugin, operator, seed):
    """A call with any sizes, types and attributes that the operator takes, and another of the same
    sizes. A third has other sizes, if the sample allows that. The caller imports ml_dtypes."""
    return _calls(plugin, operator, "varied", seed)


def _calls(plugin, operator, mode, number):
    words = [*EMULATOR, PROGRAM, plugin.path, operator.__name__, mode, str(number)]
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
        elif key == "bytes":
            fields["values"] = np.frombuffer(bytes.fromhex(text), fields["dtype"]).copy()
        else:
            fields[key] = text if key in ("stype", "dtype") else np.array(text.split(), np.int64)
    for call in calls:
        call.inputs = {name: _tensor(**fields) for name, fields in call.inputs.items()}
    return calls


def _tensor(stype, shape=(), indptr=(), indices=(), edge_ids=None, dtype=None, values=None):
    shape = tuple(map(int, shape))
    indptr, indices = np.array(indptr, np.int64), np.array(indices, np.int64)
    if dtype is None:
        return _graph(stype, shape, indptr, indices, edge_ids)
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
