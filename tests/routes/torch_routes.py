"""The routes through torch, as docs/use/pytorch.md describes them."""

import numpy as np
import opdock
import pytest
from route_cases import Outcome, converted, is_float, limit, parts, values_of
from samples import as_tuple
from torch_kit import Compiler, Function, reloaded, torch

pytest.importorskip("opdock.torch")
tree_map = torch.utils._pytree.tree_map


def from_numpy(array):
    return opdock.tensor(array.copy()).to_torch()


def seeded_keys(case, shape=()):
    """Seeds torch, and gives what a random operator will draw next."""
    torch.manual_seed(case.seed)
    keys = torch.randint(2**63 - 1, shape).tolist()
    torch.manual_seed(case.seed)
    return keys


def tracked(case, call, convert=from_numpy):
    arguments = converted(case.arguments(call), convert)
    for name in case.wanted:
        values_of(arguments[name]).requires_grad_()
    return arguments


def check(case, function, convert=from_numpy):
    """Makes each of the case's calls, and differentiates it with autograd."""
    for call in case.calls:
        arguments, gradients = tracked(case, call, convert), {}
        key = seeded_keys(case)
        results = as_tuple(function(arguments, call.attributes))
        if case.wanted:
            floats = {i: values_of(y) for i, y in enumerate(results) if is_float(y)}
            cotangents = [from_numpy(case.cotangent(i, y)) for i, y in floats.items()]
            leaves = [values_of(arguments[name]) for name in case.wanted]
            found = torch.autograd.grad([*floats.values()], leaves, cotangents)
            gradients = dict(zip(case.wanted, found, strict=True))
        case.compare(Outcome(results, arguments, gradients), case.plain(call, key))


def eager(case):
    def in_any_layout(array):
        if case.mutated or not case.one_in(3):
            return from_numpy(array)
        return from_numpy(array.T).permute([*reversed(range(array.ndim))])

    check(case, case.function(), in_any_layout)


def compiled(case, backend="aot_eager"):
    # With fullgraph=True, Dynamo raises at a graph break and at its limit of recompilations.
    torch.compiler.reset()
    compiler = Compiler(backend)
    check(case, compiler(case.function(), dynamic=case.random.choice([False, None, True])))
    assert compiler.graphs


def inductor(case):
    # Inductor would otherwise draw the keys from a generator of its own.
    with torch._inductor.config.patch(fallback_random=True, compile_threads=1):
        compiled(case, "inductor")


def as_module(case):
    case.fix_attributes()
    function, attributes = case.function(), case.first.attributes
    return Function(lambda arguments: as_tuple(function(arguments, attributes))).eval()


def exported(case):
    torch.compiler.reset()
    module = as_module(case)
    examples = [(converted(case.arguments(call), from_numpy),) for call in case.calls]
    sizes = None
    if len(examples) == 3 and is_resizable(examples[0], examples[2]):
        sizes = torch.export.AdditionalInputs()
        sizes.add(examples[0])
        sizes.add(examples[2])
    else:
        del case.calls[2:]
    with limit(case.has_state, "has a state"):
        program = torch.export.export(
            module, examples[0], dynamic_shapes=sizes, strict=case.one_in(3)
        )
    loaded = reloaded(program)
    check(case, lambda arguments, _: loaded(arguments))


def is_resizable(first, second):
    """torch takes a size of 0 or 1 for a constant."""
    pairs = zip(*map(torch.utils._pytree.tree_leaves, (first, second)), strict=True)
    return all(
        m == n or min(m, n) > 1 for a, b in pairs for m, n in zip(a.shape, b.shape, strict=True)
    )


def vmap(case):
    case.hold_patterns()
    items, mapped = case.items()
    function, randomness = case.function(), case.random.choice(["same", "different"])
    keys = [seeded_keys(case)] * 2 if randomness == "same" else seeded_keys(case, (2,))
    expected = [case.plain(call, keys[k], k) for k, call in enumerate(items)]
    sizes = [[parts(y)[2].shape for y in each.results] for each in expected]

    def one(arguments, cotangents):
        def of_leaves(leaves):
            results = as_tuple(function(arguments | leaves, case.first.attributes))
            return {i: values_of(results[i]) for i in cotangents}, results

        if not case.wanted:
            return of_leaves({})[1], {}
        leaves = {name: arguments[name] for name in case.wanted}
        _, pullback, results = torch.func.vjp(of_leaves, leaves, has_aux=True)
        return results, pullback(cotangents)[0]

    each = [converted(case.arguments(call), from_numpy) for call in items]
    dims = {k: case.random.randint(0, x.ndim) if k in mapped else None for k, x in each[0].items()}
    stacked = {
        k: each[0][k] if dim is None else torch.stack([x[k] for x in each], dim)
        for k, dim in dims.items()
    }
    cotangents = {
        i: from_numpy(np.stack([case.cotangent(i, values_of(y), k) for k in range(2)]))
        for i, y in enumerate(expected[0].results)
        if case.wanted and is_float(y)
    }
    with limit(sizes[0] != sizes[1], "under vmap, a result's size or nnz differs between items"):
        found = torch.func.vmap(one, (dims, 0), randomness=randomness)(stacked, cotangents)
    for k in range(2):
        results, gradients = tree_map(lambda y, k=k: y[k], found)
        after = {name: stacked[name].select(dims[name], k) for name in mapped}
        case.compare(Outcome(results, after, gradients), expected[k], case.may_fold())
