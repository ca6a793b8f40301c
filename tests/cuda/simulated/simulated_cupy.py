"""As much of CuPy as opdock uses, on the simulated driver. Import it as `cupy`.

The real one needs a real driver. Arrays here keep their memory in a tensor of libopdock, or in the
DLPack capsule that they were made from, and never wait for a stream unless they are read.
"""

import ctypes
import types

import numpy as np
from opdock import _native

_driver = ctypes.CDLL("libcuda.so.1")
_current = {"device": 0, "streams": {}}


class Device:
    def __init__(self, number=None):
        self.id = _current["device"] if number is None else number

    def __enter__(self):
        self.previous, _current["device"] = _current["device"], self.id
        context = ctypes.c_void_p()
        assert not _driver.cuInit(0)
        assert not _driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), self.id)
        assert not _driver.cuCtxPushCurrent_v2(context)

    def __exit__(self, *failure):
        _current["device"] = self.previous
        assert not _driver.cuCtxPopCurrent_v2(ctypes.byref(ctypes.c_void_p()))


class Stream:
    def __init__(self):
        handle = ctypes.c_void_p()
        with Device():
            assert not _driver.cuStreamCreate(ctypes.byref(handle), 1)
        self.ptr, self.device = handle.value, Device()

    def __del__(self):
        with self.device:
            _driver.cuStreamDestroy_v2(ctypes.c_void_p(self.ptr))

    def __enter__(self):
        _current["streams"][self.device.id] = self

    def __exit__(self, *failure):
        del _current["streams"][self.device.id]


def get_current_stream(device):
    return _current["streams"].get(device, types.SimpleNamespace(ptr=0))


cuda = types.SimpleNamespace(Device=Device, Stream=Stream, get_current_stream=get_current_stream)


class ndarray:
    __module__ = "cupy"

    def __init__(self, handle):
        self.handle, self.shape, self.dtype = handle, handle.shape, np.dtype(handle.dtype)
        self.device = Device(int(handle.device.removeprefix("cuda:")))

    def __dlpack__(self, *, stream):
        assert stream == -1
        return self.handle.__dlpack__()

    def __array__(self, *arguments, **options):
        raise TypeError("implicit conversion to a NumPy array is not allowed")

    def copy(self):
        with self.device:
            return asarray(self.get())

    def get(self):
        """Waits for the current stream alone."""
        stream = get_current_stream(self.device.id).ptr
        result = np.empty(self.shape, self.dtype)
        words = result.ctypes.data, self.handle.address, result.nbytes, stream
        with self.device:
            assert not result.nbytes or not _driver.cuMemcpyAsync(*map(ctypes.c_void_p, words))
            assert not _driver.cuStreamSynchronize(ctypes.c_void_p(stream))
        return result


def asarray(array):
    handle = array.handle if isinstance(array, ndarray) else _native.wrap(np.asarray(array))
    return ndarray(handle.to_device(f"cuda:{_current['device']}"))


def from_dlpack(capsule):
    return ndarray(_native.wrap(capsule))


def misuses():
    """The calls that have broken CUDA's rules, by the simulated driver's count."""
    counts = (ctypes.c_int64 * 5)()
    _driver.simulated_counts(counts)
    return counts[4]
