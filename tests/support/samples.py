"""Draws calls from the sample lines of a descriptor, with float64 values for gradcheck."""

import re

import numpy as np
import opdock

TENSOR = re.compile(
    r"(?:(?P<stypes>[\w|]+):)?(?P<dtypes>[\w|]+)\[(?P<shape>[^]]*)\]"
    r"(?:\{(?P<nnz>[^}]*)\})?(?:\((?P<low>[^,]*),(?P<high>[^)]*)\))?(?P<distinct>!)?"
)
INT, INT_LIST, GRAPH = 2, 6, 8  # from <opdock/abi.h>


class Sizes(dict):
    """Draws each name when it is first used."""

    def __init__(self, rng, bounds):
        self.rng, self.bounds = rng, bounds

    def __missing__(self, name):
        self[name] = int(self.rng.integers(*self.bounds))
        return self[name]

    def of(self, text):
        return eval(text, {"__builtins__": {}}, self)


def draw_call(descriptor, line, rng, bounds=(2, 5)):
    """The inputs by name, and the attributes."""
    attribute_types = {item.name: item.type for item in descriptor.attributes}
    names = [item.name for item in descriptor.inputs]
    sizes, tensors, attributes, position = Sizes(rng, bounds), {}, {}, 0
    for item in line.split():
        name, _, text = item.rpartition("=")
        if not name or name in names:
            position = names.index(name) if name else position
            tensors[descriptor.inputs[position]] = TENSOR.fullmatch(text)
            position += 1
        elif name in attribute_types:
            attributes[name] = str(rng.choice(text.split("|")))
        else:
            sizes[name] = min(sizes.of(size) for size in text.split("|"))
    for name, text in attributes.items():
        if attribute_types[name] in (INT, INT_LIST):
            attributes[name] = sizes.of(text)
    inputs = {
        item.name: _draw_tensor(match, item.flags & GRAPH, sizes, rng)
        for item, match in tensors.items()
    }
    return inputs, attributes


def _draw_values(match, shape, sizes, rng):
    dtype, count = match["dtypes"].split("|")[0], int(np.prod(shape))
    low, high = (sizes.of(match["low"]), sizes.of(match["high"])) if match["low"] else (-2, 2)
    if "float" in dtype:  # well apart, so that a nudge crosses no tie or kink
        values = (
            low + (high - low) * (rng.permutation(count) + rng.uniform(0.2, 0.8, count)) / count
        )
    elif dtype == "bool":
        values = rng.random(count) < 0.5
    else:
        values = rng.choice(np.arange(low, high, dtype=dtype), count, replace=not match["distinct"])
    return values.reshape(shape)


def _draw_tensor(match, is_graph, sizes, rng):
    shape = tuple(sizes.of(size) for size in match["shape"].split(",") if size)
    stype = rng.choice((match["stypes"] or "dense").split("|"))
    if stype in ("dense", "default"):
        return opdock.tensor(_draw_values(match, shape, sizes, rng))
    places = shape[0] if stype == "row_sparse" else shape[0] * shape[1]
    nnz = sizes.of(match["nnz"]) if match["nnz"] else (2 * places + 2) // 3
    chosen = rng.choice(places, nnz, replace=bool(is_graph))
    if stype == "row_sparse":
        values = _draw_values(match, (nnz, *shape[1:]), sizes, rng)
        return opdock.Tensor.from_rows(values, chosen, shape)
    rows, columns = np.divmod(chosen, shape[1])
    if is_graph:
        return opdock.Graph.from_edges(rows, columns, num_src=shape[0], num_dst=shape[1])
    values = _draw_values(match, (nnz,), sizes, rng)
    if stype == "csc":
        return opdock.Tensor.from_coo(values, columns, rows, shape[::-1]).T
    return opdock.Tensor.from_coo(values, rows, columns, shape)
