"""time_calls.py BUILD: what a call of the test library costs from Python, here and in MXNet."""

import statistics
import sys
import timeit
from pathlib import Path

import mxnet_kit
import numpy as np

CALLS = 200


def seconds_per_call(operator, inputs, finish):
    def calls():
        for _ in range(CALLS):
            operator(*inputs)
        finish()

    return statistics.median(timeit.repeat(calls, number=1, repeat=15)) / CALLS


def report(host, ops, array, finish):
    x = array(np.ones((4, 4), np.float32))
    for name, inputs in {"gemm": [x, x], "cube": [x], "jitter": [x]}.items():
        seconds = seconds_per_call(getattr(ops, name), inputs, finish)
        print(f"{host} {name}: {seconds * 1e6:.1f} us", flush=True)


if sys.argv[1].endswith(".so"):
    import mxnet

    mxnet.library.load(sys.argv[1], verbose=False)
    report("MXNet", mxnet.nd, mxnet.nd.array, mxnet.nd.waitall)
else:
    build = Path(sys.argv[1]).resolve()
    sys.path.insert(0, str(build / "host" / "python"))
    import opdock

    cache = build / "tests" / "mxnet"
    library = mxnet_kit.build_all(cache)[11].result()["sound"]
    report("opdock", opdock.load(library), np.asarray, lambda: None)
    print(mxnet_kit.run_in_mxnet(cache, __file__, library), end="")
