"""Errors and warnings. The extension imports this module, so it imports nothing of the package."""

import sys
import warnings
from types import FrameType

# OpdockStatus
FAILED, INVALID, NO_MEMORY, UNSUPPORTED, NOT_FOUND, BAD_PLUGIN, DEVICE_ERROR = range(1, 8)


class Error(RuntimeError):
    """Any failure in opdock or a plugin. `code` is the OpdockStatus of <opdock/abi.h>."""

    __module__ = "opdock"

    def __init__(self, message: str, code: int = INVALID) -> None:
        super().__init__(message)
        self.code = code


def within(place: str, error: Error) -> Error:
    """The same failure, said to be in `place`."""
    return Error(f"{place}: {error}", error.code)


class FallbackWarning(RuntimeWarning):
    """A call with `fallback=True` had no kernel for its storage types, and ran on dense copies."""

    __module__ = "opdock"


# The extension appends what the host logs.
pending_warnings: list[str] = []


def issue_warnings(category: type[Warning]) -> None:
    """Issues the host's warnings, from the line of the user's that called into the package."""
    while pending_warnings:
        try:
            message = pending_warnings.pop(0)
        except IndexError:  # another thread took it
            return
        level = 1
        frame: FrameType | None = sys._getframe()
        while frame and frame.f_globals["__name__"].startswith(("opdock.", "torch._dynamo")):
            frame, level = frame.f_back, level + 1
        warnings.warn(message, category, stacklevel=level)
