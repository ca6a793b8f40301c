"""An isolated plugin gives the bits, and the errors, that it gives in this process."""

import gc
import os
import subprocess

import numpy as np
import opdock
import pytest
from opdock._native import ARG_DIFFERENTIABLE
from samples import Call, draw_calls

CALLS = int(os.environ.get("OPDOCK_TEST_ISOLATED_CALLS", 4))  # More add large calls.


def bits(value):
    if isinstance(value, tuple):
        return tuple(map(bits, value))
    if isinstance(value, opdock.Tensor) and value.stype != "dense":
        indptr = None if value.stype == "row_sparse" else value.indptr
        return value.stype, value.shape, bits((value.values, value.indices, indptr))
    if value is None or isinstance(value, opdock.Graph):
        return None
    array = value.to_numpy() if isinstance(value, opdock.Tensor) else np.asarray(value)
    return array.dtype, array.shape, array.tobytes()


def outcome(op, call):
    """The results, the gradients and the inputs after a call, as far as it gets."""
    opdock.set_seed(7)
    found = []
    try:
        if any(each.flags & ARG_DIFFERENTIABLE for each in op._descriptor.inputs):
            results, pullback = op.vjp(**call.inputs, **call.attributes)
            found.append(bits(results))
            each = results if isinstance(results, tuple) else (results,)
            found.append(bits(pullback(*(r if "float" in str(r.dtype) else None for r in each))))
        else:
            found.append(bits(op(**call.inputs, **call.attributes)))
    except opdock.Error as error:
        found.append(str(error))
    return found, bits(tuple(call.inputs.values()))


@pytest.mark.parametrize("sizes", ["small", "large"][: 1 + (CALLS > 4)])
@pytest.mark.parametrize("name", ["sparse", "graph", "optim"])
def test_every_shipped_operator(name, sizes):
    # The ordinary load comes last, since the models that later tests save will mean that one.
    there, here = opdock.load(name, isolated=True), opdock.load(name)
    count = CALLS if sizes == "small" else 1
    for op in here:
        draws = [draw_calls(here, op, count, sizes) for _ in range(2)]
        outcomes = [outcome(op, call) for call in draws[0]]
        assert any(not isinstance(found[-1], str) for found, _ in outcomes), outcomes
        for expected, call in zip(outcomes, draws[1], strict=True):
            assert outcome(there[op.__name__], call) == expected, (op, call.description)
        assert there[op.__name__].__doc__ == op.__doc__


def test_each_broken_plugin_of_the_checker_leaves_the_host_whole(build):
    def resources():
        with open("/proc/self/maps") as maps:
            return len(os.listdir("/proc/self/fd")), maps.read().count("memfd:opdock")

    gc.collect()
    before, deaths = resources(), 0
    paths = sorted((build / "tests/tools/check").glob("broken_*.so"))
    assert len(paths) >= 6
    for path in paths:
        plugin = opdock.load(path, isolated=True, timeout=1, memory_limit=1 << 30)
        for op in plugin:
            try:
                calls = draw_calls(plugin, op, CALLS // 2)
            except subprocess.CalledProcessError:  # Its samples are what is broken.
                calls = [Call("", {"x": np.ones((2, 3), np.float32)})]
            for call in calls:
                deaths += "its worker" in str(outcome(op, call)[0][-1])
    del plugin, op
    gc.collect()
    assert deaths >= 5
    assert resources() == before
