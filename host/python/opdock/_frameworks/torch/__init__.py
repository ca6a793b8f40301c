"""PyTorch's dense and sparse tensors."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.autograd import forward_ad
from torch.utils import _python_dispatch, dlpack

from opdock import _native
from opdock._core.framework import Array, Entries, Framework, framework_of
from opdock._core.pattern import GivenOrder, Pattern
from opdock._errors import Error, copy_under_capture
from opdock._frameworks.torch import autograd, parameters, patterns, sparse, untraced, watchers
from opdock._native import UNSUPPORTED, Handle


class Torch(Framework):
    rank = 2  # Autograd must see every call that it follows, so no framework outranks this one.

    def __init__(self) -> None:
        self.native = _native.describe_torch(
            tensor_type=torch.Tensor,
            parameter_type=torch.nn.Parameter,
            forward_ad=forward_ad,
            python_dispatch=_python_dispatch,
            profiler=torch.autograd.profiler,
            is_tracing=torch._C._is_tracing,
            is_autocast=torch._C._is_any_autocast_enabled,
            is_transformed=torch._C._are_functorch_transforms_active,
            is_grad_enabled=torch.is_grad_enabled,
            to_dlpack=dlpack.to_dlpack,
            from_dlpack=dlpack.from_dlpack,
            current_stream=getattr(torch._C, "_cuda_getCurrentRawStream", self.current_stream),
        )
        untraced.mark_entry_points(Torch)

    def owns(self, value: object) -> bool:
        return isinstance(value, (torch.Tensor, *watchers.SYMBOLS))

    def to_handle(self, array: Array) -> Handle:
        array = _plain(array)
        array = array.clone() if _is_lazy(array) else array
        try:
            capsule = dlpack.to_dlpack(array)
            if array.numel() and array.data_ptr() == array.storage_offset() * array.itemsize:
                raise BufferError("it has none")
        except (BufferError, RuntimeError) as cause:
            raise Error(f"torch cannot share this tensor's memory: {cause}", UNSUPPORTED) from cause
        stream = self.current_stream(array.device.index) if array.is_cuda else 0
        return _native.wrap(capsule, stream)

    def from_handle(self, handle: Handle) -> Array:
        if handle.lent is not None:
            return handle.lent
        shared = dlpack.from_dlpack(handle.__dlpack__())
        if not shared.is_cuda:
            return shared
        # torch can order across streams, and send to a peer or a process, only its own memory.
        copy = shared.clone()
        torch.cuda.current_stream(copy.device).synchronize()
        return copy

    # ---- The user's objects ----------------------------------------------------------------------

    def as_array(self, value: Any) -> Array:
        if isinstance(value, watchers.SYMBOLS):
            return torch.full((), value)
        if value.layout is not torch.strided or value.is_nested:
            layout = "nested" if value.is_nested else value.layout
            raise Error(f"expected a dense tensor, but got one with layout {layout}")
        return value

    def writable(self, value: Any) -> Array:
        if _is_lazy(self.as_array(value)):
            raise Error("cannot write into a lazy view, which does not lend its own memory")
        return value

    def entries(self, value: Any, as_graph: bool) -> Entries | None:
        if isinstance(value, watchers.SYMBOLS) or value.layout is torch.strided:
            return None
        return sparse.entries(value.detach() if as_graph else value)

    def export(self, pattern: Pattern | None, values: Array) -> Any:
        if not self.owns(values):
            owner = framework_of(values)
            is_on_cpu = owner.device(values) == "cpu"
            values = (
                self.from_numpy(owner.to_numpy(values), "cpu")
                if is_on_cpu
                else torch.from_dlpack(values)
            )
        return values if pattern is None else sparse.export(pattern, values)

    # ---- Dense values ----------------------------------------------------------------------------

    def device(self, array: Array) -> str:
        return str(array.device)

    def current_gpu(self) -> int | None:
        return int(torch.cuda.current_device()) if torch.cuda.is_initialized() else None

    def current_stream(self, gpu: int) -> int:
        return int(torch.cuda.current_stream(gpu).cuda_stream)

    def empty(self, shape: tuple[int, ...], dtype: str, device: str) -> tuple[Array, int]:
        with torch._C._DisableFuncTorch():
            array = torch.empty(shape, dtype=getattr(torch, dtype), device=device)
            return array, array.data_ptr()

    def empty_cache(self, gpu: int) -> None:
        torch.cuda.empty_cache()

    def to_numpy(self, array: Array) -> NDArray[Any]:
        array = _plain(array)
        if array.is_cuda:
            _refuse_copy_under_capture()
        try:
            with torch._C._DisableFuncTorch():
                if array.dtype is torch.bfloat16:
                    bits = array.detach().resolve_neg().view(torch.int16).numpy(force=True)
                    return np.asarray(bits.view(_native.numpy_bfloat16()))
                return np.asarray(array.numpy(force=True))
        except (TypeError, RuntimeError) as cause:
            raise Error(f"NumPy cannot hold this tensor: {cause}", UNSUPPORTED) from cause

    def from_numpy(self, array: NDArray[Any], device: str) -> Array:
        if device != "cpu":
            _refuse_copy_under_capture()
        can_share = array.flags.writeable and all(
            stride >= 0 and stride % array.itemsize == 0 for stride in array.strides
        )
        return patterns.sharing(array if can_share else array.copy()).to(device)

    def to_device(self, array: Array, device: str) -> Array:
        return array.to(device)

    def copy(self, array: Array) -> Array:
        return array.clone()

    def cast(self, array: Array, dtype: str) -> Array:
        return array.to(getattr(torch, dtype))

    def nonzero(self, mask: Array) -> Array:
        return mask.nonzero()[:, 0]

    def sum_into(self, array: Array, given: GivenOrder, shape: tuple[int, ...]) -> Array:
        index = patterns.from_outside(given.arrays[0])
        if index.device != array.device and not torch.compiler.is_compiling():
            _refuse_copy_under_capture()
        index = index.to(array.device)
        # An exported program must serve entries with and without repeats.
        if not torch.compiler.is_exporting() and index.shape[0] == shape[0]:
            return array.new_empty(shape).index_copy(0, index, array)
        wide = array.double() if array.is_floating_point() else array
        return wide.new_zeros(shape).index_add(0, index, wide).to(array.dtype)

    # ---- Calls and their derivatives -------------------------------------------------------------

    def is_tracked(self, value: Any) -> bool:
        return bool(getattr(value, "requires_grad", False) and torch.is_grad_enabled())

    def is_symbolic(self, value: Any) -> bool:
        return watchers.is_symbolic(value)

    def trace(self, operator: Any, inputs: list[Any], out: Any, attributes: dict[str, Any]) -> Any:
        from opdock._frameworks.torch import tracing  # It is slow to import.

        return tracing.call(operator, inputs, out, attributes)

    def is_recording(self) -> bool:
        return bool(torch.compiler.is_dynamo_compiling() or watchers.is_tracing())

    def record_edges(self, src: Array, dst: Array, shape: tuple[Any, Any]) -> Pattern:
        from opdock._frameworks.torch import edges

        return edges.pattern_of(src, dst, shape)

    def record_degrees(self, pattern: Pattern, dim: int) -> Array:
        from opdock._frameworks.torch import edges

        return edges.degrees(pattern, dim)

    def own_dtypes(self, array: Array) -> contextlib.AbstractContextManager[Any]:
        if torch._C._is_any_autocast_enabled() and not array.is_meta:
            return torch.autocast(array.device.type, enabled=False)  # type: ignore[no-any-return]
        return contextlib.nullcontext()

    def detach(self, array: Array) -> Array:
        return array.detach()

    def follow(self, source: Any, pattern: Pattern, values: Array) -> Any:
        return parameters.follow(source, pattern, values)

    run = autograd.run
    call = autograd.call


def _refuse_copy_under_capture() -> None:
    if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
        raise copy_under_capture()


def _is_lazy(tensor: Array) -> bool:
    """Whether the tensor's values are not those in its memory."""
    return bool(tensor.is_conj() or tensor.is_neg() or tensor._is_zerotensor())


def _plain(tensor: Array) -> Array:
    """Refuses a tensor on which torch would miss the work that opdock does."""
    if torch.compiler.is_dynamo_compiling():
        torch._dynamo.graph_break(
            "opdock reads a tensor's memory here; prepare patterns beforehand, "
            "and give Graph.from_edges the number of nodes"
        )
    if torch._C._is_tracing():
        raise Error("torch.jit.trace cannot record this call; use torch.export", UNSUPPORTED)
    tensor = watchers.unwrapped(tensor)
    if watchers.is_tracing() or watchers.is_opaque(tensor):
        kind = "meta tensor" if tensor.is_meta else type(tensor).__name__
        raise Error(
            f"this needs a plain tensor's memory, but got a {kind} that is traced, transformed or "
            "has none; prepare patterns and graphs beforehand, and use with_values here",
            UNSUPPORTED,
        )
    return tensor


FRAMEWORK = Torch()
