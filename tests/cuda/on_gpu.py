"""The tests that need a real GPU, for `tools/dev gpu-check`: on_gpu.py [--small] PLUGIN...

Every operator with a CUDA kernel runs on its samples, through torch's autograd and on a stream of
torch's, and must agree with the CPU. It is one process, so that compute-sanitizer can watch it.
"""

import sys

import numpy as np
import opdock
import torch
from opdock_bench.positions import GENERATED
from samples import draw_call

DEVICE = "cuda"
DIFFERENTIABLE, MUTATED = 1, 4  # from <opdock/abi.h>


def run(operator, inputs, attributes, device):
    """The dense form of each result, updated input and gradient."""
    flags = {item.name: item.flags for item in operator.descriptor.inputs}
    moved, leaves = {}, []
    for name, given in inputs.items():
        if isinstance(given, opdock.Graph):
            moved[name] = given.to(device)
            continue
        moved[name] = given.with_values(torch.tensor(given.values)).to(device)
        if flags[name] & DIFFERENTIABLE and moved[name].values.is_floating_point():
            leaves.append(moved[name].values.requires_grad_())
    torch.manual_seed(0)
    results = operator(**moved, **attributes)
    results = results if isinstance(results, tuple) else () if results is None else (results,)
    results = [opdock.tensor(result) for result in results]
    losses = [each.values.cos().sum() for each in results if each.values.requires_grad]
    if losses:
        sum(losses).backward()
    results += [each for name, each in moved.items() if flags[name] & MUTATED]
    results += [opdock.tensor(leaf.grad) for leaf in leaves if leaf.grad is not None]
    return [each.to_numpy() for each in results]


def compare(operator, inputs, attributes):
    """Gives whether a CUDA kernel takes the call."""
    expected = run(operator, inputs, attributes, "cpu")
    try:
        actual = run(operator, inputs, attributes, DEVICE)
    except opdock.Error as error:
        if "no kernel takes" in str(error):
            return False
        raise
    again = run(operator, inputs, attributes, DEVICE)
    for wanted, first, second in zip(expected, actual, again, strict=True):
        np.testing.assert_allclose(first, wanted, rtol=1e-7, atol=1e-7)
        np.testing.assert_array_equal(second, first)
    return True


def check_samples(operator, draws):
    rng = np.random.default_rng(0)
    lines = [line for line in operator.descriptor.samples.splitlines() if line.strip()]
    calls = [draw_call(operator.descriptor, line, rng) for line in lines for _ in range(draws)]
    taken = sum(compare(operator, *call) for call in calls)
    print(f"{operator.__qualname__}: {taken} of {len(calls)} calls ran on the GPU, and agree")
    assert taken


def check_skewed_products(scale):
    """Rows and columns that are long enough to be cut into pieces."""
    rows, columns, size = GENERATED["P"](scale)
    rng = np.random.default_rng(0)
    lhs = opdock.Tensor.from_coo(rng.uniform(-1, 1, len(rows)), rows, columns, (size, size))
    dot = opdock.load("sparse").dot
    for width, transpose, stype in (
        (1, False, "dense"),
        (17, True, "dense"),
        (64, True, "row_sparse"),
    ):
        inputs = {"lhs": lhs, "rhs": opdock.tensor(rng.uniform(-1, 1, (size, width)))}
        assert compare(dot, inputs, {"transpose_a": transpose, "forward_stype": stype})
    print(f"sparse.dot: agrees on a power-law matrix with {lhs.nnz} entries")


def main(words):
    small = "--small" in words
    with torch.cuda.stream(torch.cuda.Stream()):
        for path in words[small:]:
            for operator in opdock.load(path):
                if any(kernel.device == "cuda" for kernel in operator.descriptor.kernels):
                    check_samples(operator, 3 if small else 12)
        check_skewed_products(9 if small else 17)


if __name__ == "__main__":
    main(sys.argv[1:])
