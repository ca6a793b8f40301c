"""Dense arrays of every framework, and the devices that they are on.

Inside the package, dense values are a NumPy or CuPy array or a strided torch tensor. A handle over
them lasts for one call, since between calls their owner may move or resize their memory.
"""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from opdock import _native
from opdock._errors import UNSUPPORTED, Error
from opdock._frameworks import cupy as _cupy

if TYPE_CHECKING:
    from opdock._native import Handle

Array: TypeAlias = Any  # there is no type for "ndarray or torch.Tensor" without importing torch

Device: TypeAlias = tuple[int, int]  # DLPack's device type and number

CPU = (1, 0)
_CUDA = 2

_DTYPES = (
    "bool",
    *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
    *("float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
)

# ---- Frameworks ----------------------------------------------------------------------------------


def is_torch(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def is_dense_torch(value: Any) -> bool:
    return is_torch(value) and value.layout is sys.modules["torch"].strided


@functools.cache
def torch_module() -> Any:
    """torch, made known to the extension. Only for callers that got or were asked for it."""
    import torch
    from torch.autograd import forward_ad
    from torch.utils import _python_dispatch
    from torch.utils.dlpack import from_dlpack, to_dlpack

    _native.use_torch(
        torch.Tensor,
        torch.nn.Parameter,
        forward_ad,
        _python_dispatch,
        torch._C._is_tracing,
        torch.is_grad_enabled,
        to_dlpack,
        from_dlpack,
    )
    return torch


def _from_torch(tensor: Array) -> Array:
    """A tensor whose memory holds its values, and on which torch will miss no work of ours."""
    torch = torch_module()
    proxies = sys.modules.get("torch.fx.experimental.proxy_tensor")
    if torch._C._is_tracing() or (proxies and proxies.get_proxy_mode()):
        raise Error(
            "torch.jit.trace, make_fx and torch.export would record this call's result as a "
            "constant; use torch.compile, or call it eagerly",
            UNSUPPORTED,
        )
    if tensor.layout is not torch.strided or tensor.is_nested:
        layout = "nested" if tensor.is_nested else tensor.layout
        raise Error(f"expected a dense tensor, but got one with layout {layout}")
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise Error(
            f"a {type(tensor).__name__} defines its own operations and may have no memory; "
            "pass the plain tensor that it holds",
            UNSUPPORTED,
        )
    if torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None:
        raise Error("operators have no forward-mode derivative; use backward()", UNSUPPORTED)
    is_lazy = tensor.is_conj() or tensor.is_neg() or tensor._is_zerotensor()
    return tensor.clone() if is_lazy else tensor


def as_array(value: Any) -> Array:
    """`value` as dense values, sharing its memory if it has any in a form that kernels read."""
    if is_torch(value):
        return _from_torch(value)
    if type(value) is np.ndarray or _cupy.is_array(value):
        array = value
    elif isinstance(value, np.ma.MaskedArray):
        raise Error("a masked array would lose its mask; pass its .filled(0)")
    else:
        only_dlpack = hasattr(value, "__dlpack__") and not hasattr(value, "__array__")
        try:
            array = np.from_dlpack(value) if only_dlpack else np.asarray(value)
        except (TypeError, ValueError, BufferError, RuntimeError) as cause:
            raise Error(f"cannot read this {type(value).__name__} as an array: {cause}") from cause
    if array.dtype.kind not in "biufc" or array.dtype.char in "gG":
        raise Error(
            f"expected an array of booleans, integers or floats of up to 64 bits, "
            f"but got {type(value).__name__} with dtype {array.dtype}"
        )
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())


def wrap(array: Array) -> Handle:
    if type(array) is np.ndarray:
        return _native.wrap(array)
    if _cupy.is_array(array):
        return _native.wrap_on_stream(_cupy.to_capsule(array), current_stream([array]))
    try:
        capsule = torch_module().utils.dlpack.to_dlpack(array)
        if array.numel() and array.data_ptr() == array.storage_offset() * array.itemsize:
            raise BufferError("it has none")
    except (BufferError, RuntimeError) as cause:
        raise Error(f"torch cannot share this tensor's memory: {cause}", UNSUPPORTED) from cause
    if array.is_cuda:
        return _native.wrap_on_stream(capsule, current_stream([array]))
    return _native.wrap(capsule)


def values_of(handle: Handle, as_torch: bool) -> Array:
    """The stored values of a tensor that the host made."""
    if as_torch:
        torch_module()
        return _native.to_torch(handle)
    if _cupy.is_imported() and device_of_handle(handle) != CPU:
        return _cupy.from_capsule(_native.to_dlpack(handle))
    return _native.to_numpy(handle)


def to_numpy(array: Array) -> NDArray[Any]:
    if not is_torch(array):
        return np.asarray(array.get() if _cupy.is_array(array) else array)
    try:
        return np.asarray(array.numpy(force=True))
    except (TypeError, RuntimeError) as cause:
        raise Error(f"NumPy cannot hold this tensor: {cause}", UNSUPPORTED) from cause


def to_torch(array: Array) -> Array:
    if is_torch(array):
        return array
    if _cupy.is_array(array):
        return torch_module().from_dlpack(array)
    shareable = array.flags.writeable and all(
        stride >= 0 and stride % array.itemsize == 0 for stride in array.strides
    )
    return torch_module().from_numpy(array if shareable else array.copy())


def detached(array: Array) -> Array:
    """The same memory, out of reach of autograd and of changes to the shape of `array`."""
    return array.detach() if is_torch(array) else array.view()


def copied(array: Array) -> Array:
    """Autograd follows the copy."""
    return array.clone() if is_torch(array) else array.copy()


def compact(array: Array) -> Array:
    """`array` itself if the host can use its memory as it is."""
    if is_torch(array):
        return array.contiguous()
    return np.require(array, requirements=["C", "A"])


def writable(value: Any) -> Array:
    """`value` as dense values that are its own memory. `__array__` may give a temporary copy."""
    array = as_array(value)
    if array is value:
        return array
    if not is_torch(value):
        for lend in memoryview, np.from_dlpack:
            with contextlib.suppress(AttributeError, BufferError, TypeError, ValueError):
                if not array.size or np.may_share_memory(array, lend(value)):
                    return array
    raise Error(
        f"cannot write into this {type(value).__name__}, which does not lend its own memory; "
        "pass a NumPy array in native byte order, or a torch tensor"
    )


def summed_into(values: Array, slots: NDArray[np.int64], shape: tuple[int, ...]) -> Array:
    """A new array to whose item slots[k] values[k] is added. Every item gets at least one."""
    repeats = len(slots) != shape[0]
    if is_torch(values):
        torch = sys.modules["torch"]
        index = torch.as_tensor(slots).to(values.device)
        if not repeats:
            return values.new_empty(shape).index_copy(0, index, values)
        wide = values.double() if values.is_floating_point() else values
        return wide.new_zeros(shape).index_add(0, index, wide).to(values.dtype)
    is_float = values.dtype.kind in "fc"
    sums = np.zeros(shape, np.promote_types(values.dtype, float) if is_float else values.dtype)
    np.add.at(sums, slots, to_numpy(values))
    return on_device(sums.astype(values.dtype), device_of(values))


def is_parameter(array: Array) -> bool:
    """Whether this is a tensor that an optimiser may update, or a view of one."""
    if not is_torch(array):
        return False
    base = array if array._base is None else array._base
    is_frozen = isinstance(base, sys.modules["torch"].nn.Parameter)
    return bool(is_frozen or (base.requires_grad and base.is_leaf))


def is_tracked(value: Any) -> bool:
    """Whether a derivative or a trace would have to pass through this value."""
    if not is_torch(value):
        return False
    _from_torch(value)
    return bool(value.requires_grad and sys.modules["torch"].is_grad_enabled())


def cast(array: Array, dtype: Any) -> Array:
    """`dtype` may be NumPy's, torch's or a name, whichever the array is.

    A name that both have means what it does to NumPy, so "float" is float64 for any array.
    """
    spelt = str(dtype)
    try:
        only_torchs = spelt.startswith("torch.") or spelt == "bfloat16"
        name = spelt.removeprefix("torch.") if only_torchs else np.dtype(dtype).name
    except (TypeError, ValueError, SyntaxError):
        name = ""
    if name not in _DTYPES:
        raise Error(f"cannot cast to {dtype!r}; the dtypes are {', '.join(_DTYPES)}")
    if is_torch(array):
        return array.to(getattr(sys.modules["torch"], name))
    if name == "bfloat16":
        raise Error("cannot cast to bfloat16, which only torch has; give the tensor torch values")
    return array.astype(name)


def dtype_name(array: Array) -> str:
    return str(array.dtype).removeprefix("torch.")


# ---- Devices -------------------------------------------------------------------------------------


def device_of_handle(handle: Handle) -> Device:
    return _native.describe(handle)[4]


def device_of(array: Array) -> Device:
    """Anything but a torch tensor or a CuPy array is on the CPU."""
    if _cupy.is_array(array):
        return _CUDA, array.device.id
    return device_code(array.device) if is_torch(array) and not array.is_cpu else CPU


def device_name(device: Device) -> str:
    return "cpu" if device == CPU else f"cuda:{device[1]}"


def device_code(device: object) -> Device:
    """The pair for "cpu", "cuda:1", a torch.device, or "cuda", which is the current one."""
    kind, _, number = str(device).partition(":")
    if kind == "cpu":
        return CPU
    if kind == "cuda" and (number or "0").isdecimal():
        return _CUDA, int(number) if number else _current_gpu()
    raise Error(f"the device must be 'cpu', 'cuda' or 'cuda:N', not {str(device)!r}")


def _current_gpu() -> int:
    if "torch" in sys.modules and sys.modules["torch"].cuda.is_initialized():
        return int(sys.modules["torch"].cuda.current_device())
    return _cupy.current_device() if _cupy.is_imported() else 0


def on_device(array: Array, device: Device) -> Array:
    """A torch tensor stays one. Others become NumPy's on the CPU, and CuPy's, if it is imported."""
    if device_of(array) == device:
        return array
    if device == CPU and not is_torch(array):
        return to_numpy(array)
    if _cupy.is_imported() and not is_torch(array):
        return _cupy.on_device(array, device[1])
    if "torch" not in sys.modules:
        raise Error("values on a GPU are torch's or CuPy's; import one of them first", UNSUPPORTED)
    return to_torch(array).to(device_name(device))


def current_stream(inputs: Iterable[Array]) -> int:
    """The stream on which a call with these values runs. The host compares their devices."""
    streams: dict[Device, int] = {}
    for array in inputs:
        if type(array) is np.ndarray or (device := device_of(array)) == CPU:
            continue
        if is_torch(array):
            stream = sys.modules["torch"].cuda.current_stream(device[1]).cuda_stream
        else:
            stream = _cupy.current_stream(device[1])
        if streams.setdefault(device, stream) != stream:
            raise Error("torch and CuPy have different current streams; use one framework's arrays")
    return next(iter(streams.values()), 0)
