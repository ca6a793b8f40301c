"""JAX's arrays and tracers, and the dtypes that JAX lacks unless jax_enable_x64 is set."""

from __future__ import annotations

from typing import Any

import jax
import jax.export
import jax.numpy as jnp
import numpy as np

from opdock import _native
from opdock._core.framework import Array, dtype_name, to_numpy
from opdock._errors import Error
from opdock._native import UNKNOWN, UNSUPPORTED, Handle


def is_tracer(value: object) -> bool:
    return isinstance(value, jax.core.Tracer)


def is_size(value: object) -> bool:
    """Whether this is a symbolic size of jax.export."""
    return bool(jax.export.is_symbolic_dim(value))


def hint(size: Any) -> int:
    return UNKNOWN if is_size(size) else int(size)


def known(array: Array) -> Array | None:
    """The array's values, which a tracer has only if nothing but derivatives are being taken."""
    return array.to_concrete_value() if is_tracer(array) else array


def device_of(array: Array | None) -> str:
    """Where a call with this array runs. A tracer is taken to be on the default backend."""
    is_placed = isinstance(array, jax.Array) and not is_tracer(array)
    devices = array.devices() if array is not None and is_placed else jax.local_devices()
    device = min(devices, key=lambda each: each.id)
    if device.platform not in ("cpu", "gpu"):
        raise Error(f"opdock has no kernels for JAX's platform {device.platform}", UNSUPPORTED)
    return "cpu" if device.platform == "cpu" else f"cuda:{device.local_hardware_id}"


def carrier(shape: tuple[Any, ...]) -> Array:
    """An empty array through which a graph knows these sizes."""
    return (jnp if any(map(is_size, shape)) else np).zeros((0, *shape), bool)


def lacks(dtype: str) -> bool:
    return bool(jax.dtypes.canonicalize_dtype(jnp.dtype(dtype)) != jnp.dtype(dtype))


def as_bytes(shape: tuple[Any, ...], dtype: str) -> tuple[tuple[Any, ...], str]:
    """The shape and dtype of an array that stands in for one of any dtype."""
    return (*shape, jnp.dtype(dtype).itemsize), "uint8"


def held_as(dtype: str) -> str:
    """The dtype in which JAX holds this one. An int64 is checked when it is narrowed."""
    held = str(jax.dtypes.canonicalize_dtype(jnp.dtype(dtype)))
    if held != dtype and dtype != "int64":
        raise Error(f"JAX would round {dtype} to {held}; cast it, or set jax_enable_x64")
    return held


def accepted(array: Array) -> Array:
    """Any framework's array, as one that JAX takes with no loss."""
    if isinstance(array, jax.Array):
        return array
    given = to_numpy(array)
    held = given.astype(held_as(dtype_name(given)), copy=False)
    if held is not given and not np.array_equal(held, given):
        raise Error(f"int32 cannot hold {given[held != given].flat[0]}; set jax_enable_x64")
    return held


def to_handle(array: Array) -> Handle:
    if is_tracer(array) or is_size(array):
        raise Error(
            "this needs an array's memory, but got a tracer of JAX; prepare patterns and graphs "
            "beforehand and pass them in, and use with_values here, or pass a BCOO",
            UNSUPPORTED,
        )
    try:
        with jax.ensure_compile_time_eval():
            # JAX may have several CPU devices, of which the host knows only the first.
            device = min(array.devices(), key=lambda each: each.id)
            if device.platform == "cpu":
                return _native.wrap(np.asarray(array))
            array = jax.device_put(array, device)
            return _native.wrap(array.block_until_ready().__dlpack__())
    except (BufferError, TypeError, RuntimeError) as cause:
        raise Error(f"JAX cannot share this array's memory: {cause}", UNSUPPORTED) from cause


def device_named(name: str) -> Any:
    kind, _, number = name.partition(":")
    return jax.local_devices(backend=kind)[int(number or 0)]


def empty(shape: tuple[int, ...], dtype: str, device: str) -> tuple[Array, int]:
    """The host writes to the array before JAX reads it, so it is immutable to all who see it.

    Bytes stand in for a dtype that JAX lacks, and for a scalar, whose memory JAX might share.
    """
    if not shape or lacks(dtype):
        shape, dtype = as_bytes(shape, dtype)
    with jax.ensure_compile_time_eval():
        array = jnp.zeros(shape, dtype, device=device_named(device)).block_until_ready()
    return array, array.unsafe_buffer_pointer()


def from_handle(handle: Handle) -> Array:
    """On the CPU the result is committed to no device, as that of jax.numpy.asarray is."""
    if handle.lent is not None and handle.shape and dtype_name(handle.lent) == handle.dtype:
        return handle.lent
    device = None if handle.device == "cpu" else device_named(handle.device)
    with jax.ensure_compile_time_eval():
        return jax.device_put(accepted(handle.to_device("cpu").to_numpy()), device)
