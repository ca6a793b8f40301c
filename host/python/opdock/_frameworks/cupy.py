"""CuPy arrays. Nothing here imports CuPy: whoever has one of its arrays has done that."""

from __future__ import annotations

import sys
from typing import Any

# A result's memory is freed on the stream that made it, and CuPy destroys a stream with its object.
_streams: dict[int, object] = {}


def is_imported() -> bool:
    return "cupy" in sys.modules


def is_array(value: object) -> bool:
    return is_imported() and isinstance(value, sys.modules["cupy"].ndarray)


def is_sparse(value: object) -> bool:
    module = sys.modules.get("cupyx.scipy.sparse")
    return module is not None and bool(module.issparse(value))


def current_device() -> int:
    return int(sys.modules["cupy"].cuda.Device().id)


def current_stream(device: int) -> int:
    stream = sys.modules["cupy"].cuda.get_current_stream(device)
    _streams[stream.ptr] = stream
    return int(stream.ptr)


def to_capsule(array: Any) -> object:
    """-1 asks for no synchronisation, since kernels run on the array's own current stream."""
    return array.__dlpack__(stream=-1)


def from_capsule(capsule: object) -> Any:
    return sys.modules["cupy"].from_dlpack(capsule)


def on_device(array: Any, device: int) -> Any:
    cupy = sys.modules["cupy"]
    with cupy.cuda.Device(device):
        return cupy.asarray(array)
