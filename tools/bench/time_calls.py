"""time_calls.py BUILD times a call of the MXNet test library from Python, here and in MXNet."""

import importlib
import statistics
import sys
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

CALLS = 200


def report(host: str, ops: Any, x: Any, finish: Callable[[], None]) -> None:
    def calls(operator: Callable[..., Any], inputs: list[Any]) -> None:
        for _ in range(CALLS):
            operator(*inputs)
        finish()

    for name, inputs in {"gemm": [x, x], "cube": [x], "jitter": [x]}.items():
        times = timeit.repeat(partial(calls, getattr(ops, name), inputs), number=1, repeat=15)
        print(f"{host} {name}: {statistics.median(times) / CALLS * 1e6:.1f} us", flush=True)


ones = np.ones((4, 4), np.float32)
if sys.argv[1].endswith(".so"):  # This script runs itself where MXNet can be imported.
    mxnet = importlib.import_module("mxnet")
    mxnet.library.load(sys.argv[1], verbose=False)
    report("MXNet", mxnet.nd, mxnet.nd.array(ones), mxnet.nd.waitall)
else:
    build = Path(sys.argv[1]).resolve()
    sys.path[:0] = [f"{build}/host/python", f"{Path(__file__).resolve().parents[2]}/tests/mxnet"]
    opdock, kit = map(importlib.import_module, ["opdock", "mxnet_kit"])
    cache = build / "tests" / "mxnet"
    library = kit.build_all(cache)[11].result()["sound"]
    report("opdock", opdock.load(library), ones, lambda: None)
    print(kit.run_in_mxnet(cache, __file__, library), end="")
