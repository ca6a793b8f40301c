"""Loads the bridge, and gives its operators all that torch expects of one.

Every call in a graph is `call`, `ordered` or `update`, with the flat call's name as its first
argument. `edges` turns a list of edges into a graph's arrays.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.autograd import forward_ad, profiler

from opdock import _native
from opdock._core.flat import EDGES, FlatCall, flat_call
from opdock._core.framework import Array, framework_named
from opdock._core.naming import outlines_of, with_sizes
from opdock._errors import Error, FallbackWarning, issue_warnings, writes_into_tracked
from opdock._frameworks.torch import autocast, batching, fake, onnx, recording, watchers
from opdock._frameworks.torch.outlines import device_of, hint

_TORCH = framework_named("torch")
_Key = torch._C.DispatchKey
_is_grad_enabled = torch.is_grad_enabled

# ---- Running -------------------------------------------------------------------------------------


def _call(name: str, arguments: Sequence[Array]) -> list[Array]:
    """Does what the bridge's kernel does, but raises and warns in Python's way."""
    if profiler._is_profiler_enabled:
        label = flat_call(name).label
        results: list[Array] = watchers.profiled(label, _native.flat_run, _TORCH, name, arguments)
    else:
        results = _native.flat_run(_TORCH, name, arguments, None)
    issue_warnings(FallbackWarning)
    return results


def _joined(call: FlatCall, written: Sequence[Array], others: Sequence[Array]) -> list[Array]:
    arguments = [*others]
    for i, array in zip(call.mutated, written, strict=False):
        arguments.insert(call.values_at(i), array)
    return arguments


def _update(name: str, written: Sequence[Array], others: Sequence[Array]) -> None:
    call = flat_call(name)
    results = _call(name, _joined(call, written, others))
    for target, result in zip(written[len(call.mutated) :], results, strict=True):
        target.copy_(result)


def _checked_call(name: str, arguments: Sequence[Array]) -> list[Array]:
    if not _is_pure(name):
        raise Error(f"{flat_call(name).binding.name}: updates an input, so it needs opdock::update")
    return _call(name, arguments)


@functools.lru_cache(maxsize=1024)
def _is_pure(name: str) -> bool:
    call = flat_call(name)
    return not (call.is_forward and call.mutated) or call.copies


def _fake_update(name: str, written: Sequence[Array], others: Sequence[Array]) -> None:
    fake.results(name, _joined(flat_call(name), written, others))
    onnx.meet_update(name)


def _fake_call(name: str, arguments: Sequence[Array]) -> list[Array]:
    results = fake.results(name, arguments)
    onnx.meet(name, [*arguments, *results])
    return results


def _edges(arguments: Sequence[Array]) -> list[Array]:
    return _native.flat_run(_TORCH, EDGES, arguments, None)


def _fake_edges(arguments: Sequence[Array]) -> list[Array]:
    onnx.meet(EDGES, arguments)
    src, _, carrier = arguments
    lengths = carrier.shape[2] + 1, src.shape[0], src.shape[0]
    return [src.new_empty(length, dtype=torch.int64) for length in lengths]


# ---- Autograd ------------------------------------------------------------------------------------


@functools.lru_cache(maxsize=256)
def _only_kernel_is_left(bits: int) -> bool:
    keys = torch._C.DispatchKeySet.from_raw_repr(bits) & torch._C._after_ADInplaceOrView_keyset
    return keys.highestPriorityTypeId() in (_Key.CPU, _Key.CUDA)


def _below_autograd(operator: Any, kernel: Callable[..., Any], keys: Any, *arguments: Any) -> Any:
    """Where it can, this saves a second trip through the dispatcher."""
    if _only_kernel_is_left(keys.raw_repr()):
        return kernel(*arguments)
    with torch._C._AutoDispatchBelowAutograd():
        return operator.redispatch(keys & torch._C._after_autograd_keyset, *arguments)


@functools.lru_cache(maxsize=4096)
def _is_direct(name: str, bits: int) -> bool:
    return _only_kernel_is_left(bits) and _is_pure(name) and " +fallback" not in name


def _autograd(operator: Any, keys: Any, name: str, arguments: list[Array]) -> Any:
    is_recorded = _is_grad_enabled() and torch._C._any_requires_grad(arguments)
    is_watched = is_recorded or forward_ad._current_level >= 0 or profiler._is_profiler_enabled
    if not is_watched and _is_direct(name, keys.raw_repr()):  # Each node of a compiled graph is so.
        return _native.flat_run(_TORCH, name, arguments, None)
    below = functools.partial(_below_autograd, operator, _checked_call, keys, name)
    if is_recorded or watchers.may_have_tangents():
        return recording.record(below, name, arguments)
    return below(arguments)


def _autograd_of_update(keys: Any, name: str, written: list[Array], others: list[Array]) -> None:
    if torch.is_grad_enabled() and torch._C._any_requires_grad(written):
        raise writes_into_tracked(flat_call(name).binding.name)
    if torch.is_grad_enabled() and torch._C._any_requires_grad(others):
        call = flat_call(name)
        recording.refuse_derivatives(
            call, [x.requires_grad for x in _joined(call, written, others)]
        )
    if forward_ad._current_level >= 0 and any(map(watchers.has_tangent, [*written, *others])):
        cause = "updates an input, and so has no forward-mode derivative"
        raise Error(f"{flat_call(name).binding.name}: {cause}", _native.UNSUPPORTED)
    _below_autograd(torch.ops.opdock.update.default, _update, keys, name, written, others)
    torch.autograd.graph.increment_version(written)


# ---- Autocast and vmap ---------------------------------------------------------------------------


def _autocast(operator: Any, key: Any, name: str, arguments: list[Array]) -> Any:
    """This serves a saved program. A traced call has been cast already."""
    call, device = flat_call(name), str(device_of(arguments))
    if call.is_forward:
        outlines = with_sizes(outlines_of(call, arguments), hint)
        dtype = autocast.choose(call.binding, outlines, device, autocast.low_precision(device))
        for at in (call.values_at(i) for i in range(len(outlines)) if call.has_values(i)):
            if autocast.needs_cast(arguments[at], dtype):
                arguments[at] = arguments[at].to(getattr(torch, str(dtype)))
                name = call.for_any_dtype()
    with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(key)):
        return operator(name, arguments)


def _vmap(operator: Any, info: Any, dims: Any, name: str, arguments: list[Array]) -> Any:
    results, found = batching.batched(operator, info.batch_size, dims[1], name, arguments)
    return results, [*found]


def _old_vmap(operator: Any, name: str, arguments: list[Array]) -> list[Array]:
    """`is_grads_batched` and `vectorize=True` use an older vmap, of which this serves one level."""
    is_batched = torch._C._functorch.is_legacy_batchedtensor
    dims = [0 if is_batched(each) else None for each in arguments]
    arrays = [torch._remove_batch_dim(x, 1, 1, 0) if is_batched(x) else x for x in arguments]
    if any(map(is_batched, arrays)):
        raise Error(f"{flat_call(name).binding.name}: for nested batches, use torch.func.vmap")
    count = arrays[dims.index(0)].shape[0]
    pairs = zip(*batching.batched(operator, count, dims, name, arrays), strict=True)
    return [
        y if d is None else torch._add_batch_dim(y.movedim(d, 0).contiguous(), 0, 1)
        for y, d in pairs
    ]


def _vmap_of_update(
    info: Any, dims: Any, name: str, written: list[Array], others: list[Array]
) -> Any:
    if None in dims[1]:
        raise Error(f"{flat_call(name).binding.name}: vmap must batch every tensor that it writes")
    pairs = [*zip([*written, *others], [*dims[1], *dims[2]], strict=True)]
    for k in range(info.batch_size):
        items = [x if dim is None else x.select(dim, k) for x, dim in pairs]
        torch.ops.opdock.update.default(name, items[: len(written)], items[len(written) :])
    return None, None


# ---- Registering ---------------------------------------------------------------------------------

CAN_ORDER = hasattr(torch.library, "EffectType")


@functools.cache
def register() -> Any:
    """The registrations last as long as the result, which the cache keeps."""
    is_defined = _native.flat_attach(os.fsencode(f"{_native.bridge_folder()}/torch.so"))
    library = torch.library.Library("opdock", "FRAGMENT")
    if not is_defined:  # The bridge needs torch 2.10.
        for name in "call", "ordered":
            library.define(f"{name}(str name, Tensor[] arguments) -> Tensor[]")
            library.impl(name, _checked_call, "CompositeExplicitAutograd")
        library.define("update(str name, Tensor(a!)[] written, Tensor[] others) -> ()")
        library.impl("update", _update, "CompositeExplicitAutograd")
        library.define("edges(Tensor[] arguments) -> Tensor[]")
        library.impl("edges", _edges, "CompositeExplicitAutograd")

    for name in "call", "ordered":
        operator = getattr(torch.ops.opdock, name).default
        library.impl(name, functools.partial(_autograd, operator), "Autograd", with_keyset=True)
        for key in _Key.AutocastCPU, _Key.AutocastCUDA:
            library.impl(name, functools.partial(_autocast, operator, key), key.name)
        library.impl(name, functools.partial(_old_vmap, operator), "Batched")
        torch.library.register_fake(operator, _fake_call, lib=library)
        torch.library.register_vmap(operator, functools.partial(_vmap, operator), lib=library)
    library.impl("update", _autograd_of_update, "Autograd", with_keyset=True)
    torch.library.register_fake("opdock::update", _fake_update, lib=library)
    torch.library.register_vmap("opdock::update", _vmap_of_update, lib=library)
    torch.library.register_fake("opdock::edges", _fake_edges, lib=library)
    for name in "call", "ordered", "update", "edges":
        watchers.keep_out_of_cuda_graphs(getattr(torch.ops.opdock, name).default)
    if CAN_ORDER:  # A compiler must not merge, reorder or drop calls that change a state.
        library._register_effectful_op("opdock::ordered", torch.library.EffectType.ORDERED)
    return library
