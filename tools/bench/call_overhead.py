"""The cost of one call from Python on one float32 element, beside its peers.

    PYTHONPATH=build/host/python python tools/bench/call_overhead.py build/example_ops/relu.so

Every contender but the ufunc computes relu into a new result. The C++ torch operator and
apache-tvm-ffi are compiled on the spot; --no-cpp leaves them out.
"""

import argparse
import importlib.util
import statistics
import timeit
from typing import Any

import numpy as np
import opdock
import torch

ROUNDS = 101
ROUND_SECONDS = 0.002

TORCH_SOURCE = """
#include <ATen/ops/empty.h>
#include <torch/library.h>

static at::Tensor relu(const at::Tensor &x) {
    at::Tensor y = at::empty(x.sizes(), x.options());
    const float *in = x.const_data_ptr<float>();
    float *out = y.mutable_data_ptr<float>();
    for (int64_t i = 0; i < x.numel(); i++) out[i] = in[i] < 0 ? 0 : in[i];
    return y;
}
TORCH_LIBRARY(overhead, m) { m.def("relu(Tensor x) -> Tensor"); }
TORCH_LIBRARY_IMPL(overhead, CPU, m) { m.impl("relu", relu); }
"""

TVM_SOURCE = """
tvm::ffi::Tensor relu(tvm::ffi::TensorView x) {
    auto y = tvm::ffi::Tensor::FromEnvAlloc(TVMFFIEnvTensorAlloc, x.shape(), x.dtype(), x.device());
    const float *in = static_cast<const float *>(x.data_ptr());
    float *out = static_cast<float *>(y.data_ptr());
    for (int64_t i = 0; i < x.numel(); i++) out[i] = in[i] < 0 ? 0 : in[i];
    return y;
}
"""


def torch_custom_op() -> Any:
    schema = "(Tensor x) -> Tensor"
    relu = torch.library.custom_op("py::relu", lambda x: x.relu(), mutates_args=(), schema=schema)
    relu.register_autograd(
        lambda ctx, grad: grad * (ctx.saved_tensors[0] > 0),
        setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
    )
    return relu


def compiled_peers() -> dict[str, Any]:
    from torch.utils import cpp_extension

    cpp_extension.load_inline(
        "overhead",
        TORCH_SOURCE,
        extra_cflags=["-O2"],
        is_python_module=False,
        no_implicit_headers=True,
    )
    peers = {"C++ torch operator": torch.ops.overhead.relu.default}
    if importlib.util.find_spec("tvm_ffi"):
        from tvm_ffi import cpp

        module = cpp.load_inline(
            "overhead", cpp_sources=TVM_SOURCE, functions="relu", extra_cflags=["-O2"]
        )
        peers["apache-tvm-ffi"] = module.relu
    return peers


def measure(calls: dict[str, tuple[Any, Any]]) -> dict[str, float]:
    """Median microseconds, from short rounds in which the contenders take turns."""
    timers = {
        name: timeit.Timer("f(x)", globals={"f": function, "x": x})
        for name, (function, x) in calls.items()
    }
    counts = {
        name: 1 + int(ROUND_SECONDS * 200 / each.timeit(200)) for name, each in timers.items()
    }
    rounds = [
        {name: timer.timeit(counts[name]) / counts[name] for name, timer in timers.items()}
        for _ in range(ROUNDS)
    ]
    return {name: 1e6 * statistics.median(each[name] for each in rounds) for name in calls}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("relu", help="the relu example plugin")
    parser.add_argument("--no-cpp", action="store_true")
    arguments = parser.parse_args()

    relu, custom_op = opdock.load(arguments.relu).relu, torch_custom_op()
    array, tensor = np.full(1, 2, np.float32), torch.full((1,), 2.0)
    tracked = tensor.clone().requires_grad_()
    calls = {
        "opdock, NumPy": (relu, array),
        "NumPy ufunc (absolute)": (np.absolute, array),
        "opdock, torch": (relu, tensor),
        "torch.library.custom_op": (custom_op, tensor),
        "torch.relu": (torch.relu, tensor),
        **{name: (f, tensor) for name, f in ({} if arguments.no_cpp else compiled_peers()).items()},
        "opdock, recording a gradient": (relu, tracked),
        "custom_op, recording a gradient": (custom_op, tracked),
    }
    for name, (function, x) in calls.items():
        if function(x)[0] != 2:
            raise SystemExit(f"{name} gave a wrong result")

    times = measure(calls)
    for name, microseconds in times.items():
        print(f"{name:34}{microseconds:7.2f} us")
    print(f"opdock / ufunc:     {times['opdock, NumPy'] / times['NumPy ufunc (absolute)']:.2f}")
    print(f"opdock / custom_op: {times['opdock, torch'] / times['torch.library.custom_op']:.2f}")


if __name__ == "__main__":
    main()
