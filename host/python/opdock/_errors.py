"""Errors and warnings, and the creation of the host that reports through them."""

import sys
import threading
import warnings
from types import FrameType

from opdock import _native


class Error(RuntimeError):
    """Any failure in opdock or a plugin. `code` is the OpdockStatus of <opdock/abi.h>."""

    __module__ = "opdock"
    # For OPDOCK_CAUSE_INDEX_RANGE, the extension sets the array, position, value and limit.
    _stray_index: tuple[str, int, int, int] | None = None

    def __init__(self, message: str, code: int = _native.INVALID) -> None:
        super().__init__(message)
        self.code = code


def within(place: str, error: Error) -> Error:
    """The same failure, said to be in `place`."""
    return Error(f"{place}: {error}", error.code)


class FallbackWarning(RuntimeWarning):
    """A call with `fallback=True` had no kernel for its storage types, and ran on dense copies."""

    __module__ = "opdock"


class _Logged(threading.local):
    def __init__(self) -> None:
        self.messages: list[str] = []


_logged = _Logged()
_native.create_host(Error, lambda message: _logged.messages.append(message))


def issue_warnings(category: type[Warning]) -> None:
    """Issues what the host has logged on this thread, from the user's line that called us."""
    while _logged.messages:
        level = 1
        frame: FrameType | None = sys._getframe()
        while frame and frame.f_globals.get("__name__", "").startswith("opdock."):
            frame, level = frame.f_back, level + 1
        warnings.warn(_logged.messages.pop(0), category, stacklevel=level)


def writes_into_tracked(name: str) -> Error:
    cause = "would write into a tensor that requires grad; call it under torch.no_grad()"
    return Error(f"{name}: {cause}")


def copy_under_capture() -> Error:
    """The framework's own copy would spoil the capture, and not say whose it was."""
    return Error(
        "this cannot be captured in a CUDA graph, since it copies between the CPU and a GPU; "
        "move and prepare tensors before the capture",
        _native.UNSUPPORTED,
    )
