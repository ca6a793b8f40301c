"""The flat call as a primitive of JAX, with its rules for compiling, derivatives and vmap."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from opdock import _native
from opdock._core import library as libraries
from opdock._core.derivatives import Recorded, Run
from opdock._core.framework import Array
from opdock._core.naming import handles_of, outlines_of, widened, with_sizes
from opdock._core.rules import folding
from opdock._errors import Error
from opdock._frameworks.jax import bridge
from opdock._frameworks.jax.arrays import device_of, hint
from opdock._frameworks.jax.node import Node, Type
from opdock._native import UNSUPPORTED

_CALL = Primitive("opdock")
_CALL.multiple_results = True


def bind(node: Node, arrays: Sequence[Array]) -> list[Array]:
    bridge.attach()
    return [*_CALL.bind(*_varying_alike([*map(_whole, arrays)]), node=node)]


def _whole(array: Array) -> Array:
    """Gathers an array whose type says that it is split, so that its gradient is split again."""
    sharding = jax.typeof(array).sharding
    if not any(sharding.spec):
        return array
    older = "jax.experimental.shard"
    module = jax.sharding if hasattr(jax.sharding, "reshard") else importlib.import_module(older)
    return module.reshard(array, jax.NamedSharding(sharding.mesh, jax.sharding.PartitionSpec()))


def _varying(array: Array) -> frozenset[Any]:
    """The axes of a shard_map along which the array varies."""
    kind = jax.typeof(array)
    return frozenset(kind.mat.varying if hasattr(kind, "mat") else kind.vma)


def _varying_alike(arrays: Sequence[Array]) -> list[Array]:
    """JAX then sums the gradient of a replicated argument over the devices."""
    each = [*map(_varying, arrays)]
    every = frozenset().union(*each)
    has_cast = hasattr(jax.lax, "pcast")
    cast = functools.partial(jax.lax.pcast, to="varying") if has_cast else jax.lax.pvary
    return [
        x if axes == every else cast(x, (*(every - axes),))
        for x, axes in zip(arrays, each, strict=True)
    ]


# ---- Running and compiling -----------------------------------------------------------------------


def _types(*arguments: Any, node: Node) -> list[Any]:
    """No result is split over devices, except by a shard_map."""
    on_mesh = (each for each in arguments if not each.sharding.mesh.empty)
    like = next(on_mesh, jax.core.ShapedArray((), bool))
    whole = jax.NamedSharding(like.sharding.mesh, jax.sharding.PartitionSpec())
    return [
        like.update(shape=shape, dtype=jnp.dtype(dtype), weak_type=False, sharding=whole)
        for shape, dtype in node.all_results
    ]


@functools.partial(jax.jit, static_argnums=0)
def _compiled(node: Node, *arrays: Array) -> Any:
    return _CALL.bind(*arrays, node=node)


def _run(*arrays: Array, node: Node) -> Any:
    with jax.disable_jit(False):
        return _compiled(node, *arrays)


def _check_offered(node: Node, arguments: list[Any], device: str) -> None:
    """Forward mode is refused only here, since JAX also traces it on its way to backward."""
    call, binding = node.call, node.call.binding
    if call.tangents and not call.grads and not binding.has_forward_mode():
        raise Error(f"{binding.name}: has no forward-mode derivative", UNSUPPORTED)
    inputs = handles_of(
        widened(with_sizes(outlines_of(call, arguments), hint), node.widened), device
    )
    if not call.is_forward and call.grads and not _native.has_backward(binding, inputs):
        raise Error(f"{binding.name}: its kernel for these inputs has no backward", UNSUPPORTED)
    wide = node.widened or node.padded_inputs or node.padded_outputs
    if device != "cpu" and wide:
        raise Error(
            f"{binding.name}: on a GPU, JAX cannot pass it padding, or int32 for int64", UNSUPPORTED
        )


def _saved_name(node: Node) -> str:
    """A saved function finds its plugin by name."""
    libraries.check_saveable(node.call.binding.library, node.call.binding.name)
    return " ".join(word for word in node.name.split(" ") if not word.startswith("+local="))


def _lower(device: str, context: Any, *operands: Any, node: Node) -> Any:
    arguments, _ = node.split(context.avals_in)
    _check_offered(node, arguments, device)
    is_saved = context.module_context.lowering_parameters.for_export
    return jax.ffi.ffi_lowering(bridge.TARGET)(
        context,
        *operands,
        name=_saved_name(node) if is_saved else node.name,
        kinds=node.kinds(len(arguments)),
        counts=np.array(node.counts(arguments), np.int32),
    )


# ---- Derivatives ---------------------------------------------------------------------------------


def _derivatives(node: Node, counts: list[Array]) -> Run:
    return lambda name, arrays: bind(node.derivative(name, arrays), [*arrays, *counts])


def _is_zero(tangent: Any) -> bool:
    return isinstance(tangent, ad.Zero) or tangent.dtype == jax.dtypes.float0


def _refuse_derivatives(node: Node, tangents: Sequence[Array | None]) -> None:
    """JAX would take these for zero."""
    call, binding = node.call, node.call.binding
    for name, tangent in zip(call.variables, tangents[call.first_variable :], strict=False):
        if tangent is not None:
            raise Error(
                f"{binding.name}: {name}: an attribute gets no gradient; "
                "pass it through jax.lax.stop_gradient, or use an input"
            )
    moving = [i for i in range(len(call.inputs)) if call.has_values(i)]
    moving = [i for i in moving if tangents[call.values_at(i)] is not None]
    if call.mutated and any(i not in call.differentiable for i in moving):
        raise Error(
            f"{binding.name}: an update has no derivative; "
            "pass its inputs through jax.lax.stop_gradient",
            UNSUPPORTED,
        )


def _jvp(primals: Sequence[Array], tangents: Sequence[Any], *, node: Node) -> Any:
    arguments, counts = node.split(primals)
    given = [None if _is_zero(each) else each for each in tangents[: len(arguments)]]
    _refuse_derivatives(node, given)
    results, end = bind(node, primals), len(node.results)
    run = _derivatives(node, counts + results[end:])
    found = Recorded(node.call, arguments, results[:end], run).push(given)
    return results, [
        found[at] if at in found else ad.Zero(jax.typeof(each).to_tangent_aval())
        for at, each in enumerate(results)
    ]


def _transpose(cotangents: Sequence[Any], *arrays: Any, node: Node) -> list[Array | None]:
    if node.call.is_forward:
        raise Error(f"{node.call.binding.name}: to transpose it, use jax.vjp", UNSUPPORTED)
    arguments, counts = node.split(arrays)
    needed = [*map(ad.is_undefined_primal, arguments)]
    # The call is linear in these, so its transpose does not depend on their values.
    arguments = [
        jnp.zeros(x.aval.shape, x.aval.dtype) if is_needed else x
        for x, is_needed in zip(arguments, needed, strict=True)
    ]
    recorded = Recorded(node.call, arguments, (), _derivatives(node, counts))
    found = recorded.pull([None if _is_zero(each) else each for each in cotangents], needed)
    return [*found, *[None] * len(counts)]


# ---- vmap ----------------------------------------------------------------------------------------


def _batch(arrays: Sequence[Array], dims: Sequence[int | None], *, node: Node) -> Any:
    moved = [x if d is None else jnp.moveaxis(x, d, 0) for x, d in zip(arrays, dims, strict=True)]
    are_batched = [d is not None for d in dims]
    if folded := _in_one_call(node, moved, are_batched):
        return folded

    def item(items: list[Array | None]) -> list[Array]:
        return bind(node, [x if own is None else own for x, own in zip(moved, items, strict=True)])

    mapped = [x if is_batched else None for x, is_batched in zip(moved, are_batched, strict=True)]
    return jax.lax.map(item, mapped), [0] * len(node.all_results)


def _in_one_call(node: Node, arrays: list[Array], are_batched: list[bool]) -> Any:
    arguments, counts = node.split(arrays)
    if node.widened or node.padded_outputs or any(are_batched[len(arguments) :]):
        return None
    pairs = [*zip(arguments, are_batched, strict=False)]
    first = [jax.ShapeDtypeStruct(x.shape[b:], x.dtype) for x, b in pairs]
    if not (fold := folding(node.call, first, are_batched[: len(pairs)], hint, device_of(None))):
        return None
    axes, result_axes, size = fold
    count = arrays[are_batched.index(True)].shape[0]

    def resized(shape: Sequence[Any], d: Any, *sizes: Any) -> tuple[Any, ...]:
        return (*shape[:d], *sizes, *shape[d + 1 :])

    folded = [
        x
        if d is None
        else jnp.moveaxis(jnp.broadcast_to(x, (count, *item.shape)), 0, d).reshape(
            resized(item.shape, d, count * size)
        )
        for x, item, d in zip(arguments, first, axes, strict=True)
    ]
    results = [*zip(node.results, result_axes, strict=True)]
    types = (Type(resized(each.shape, d, count * size), each.dtype) for each, d in results)
    found = bind(node._replace(results=(*types,)), [*folded, *counts])
    return [
        y.reshape(resized(each.shape, d, count, size))
        for y, (each, d) in zip(found, results, strict=True)
    ], result_axes


_CALL.def_abstract_eval(_types)
_CALL.def_impl(_run)
mlir.register_lowering(_CALL, functools.partial(_lower, "cpu"), platform="cpu")
mlir.register_lowering(_CALL, functools.partial(_lower, "cuda:0"), platform="cuda")
ad.primitive_jvps[_CALL] = _jvp
ad.primitive_transposes[_CALL] = _transpose
batching.primitive_batchers[_CALL] = _batch
