"""Records calls of every operator, or makes them again. It runs on release 1.0 and on today's code.

Usage: replay.py record|same|close FILE PLUGIN...

`record` needs the release's tests/python on the path, for its sampler. The file is a pickle that
names each plugin, so $OPDOCK_PLUGIN_PATH chooses the build that a replay runs.
"""

import copy
import pickle
import sys
from pathlib import Path

import numpy as np
import opdock
from opdock import Graph

DIFFERENTIABLE = 1  # from <opdock/abi.h>
SIZES = (2, 5), (2, 5), (17, 40)


def outcome(operator, inputs, attributes):
    """The results, the gradients of half their squares, and the inputs after the call."""
    opdock.set_seed(1)
    inputs, gradients = copy.deepcopy(inputs), ()
    if any(each.flags & DIFFERENTIABLE for each in operator._descriptor.inputs):
        results, pullback = operator.vjp(**inputs, **attributes)
        gradients = pullback(results)
    else:
        results = operator(**inputs, **attributes)
    found = [results, *gradients, *inputs.values()]
    tensors = [opdock.tensor(x) for x in found if x is not None and not isinstance(x, Graph)]
    return [(x.stype, np.asarray(x.indices).tolist(), x.to_numpy()) for x in tensors]


def record(plugins):
    from samples import draw_call

    rng, calls = np.random.default_rng(0), []
    for operator in (each for plugin in plugins for each in plugin):
        for line in filter(str.strip, operator._descriptor.samples.splitlines()):
            calls += [(operator, *draw_call(operator._descriptor, line, rng, n)) for n in SIZES]
    return [(call, outcome(*call)) for call in calls]


def replay(recorded, tolerance):
    for call, expected in recorded:
        for (*form, values), (*old_form, old) in zip(outcome(*call), expected, strict=True):
            assert (form, values.dtype) == (old_form, old.dtype), call
            np.testing.assert_allclose(values, old, tolerance, tolerance, err_msg=str(call))


if __name__ == "__main__":
    mode, file, *names = sys.argv[1:]
    plugins = [opdock.load(name) for name in names]
    if mode == "record":
        Path(file).write_bytes(pickle.dumps(record(plugins)))
    else:
        replay(pickle.loads(Path(file).read_bytes()), {"same": 0, "close": 1e-11}[mode])
    print(*(plugin.path.resolve() for plugin in plugins), sep="\n")
