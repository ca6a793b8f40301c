import contextlib
import ctypes
import os

import pytest


@pytest.fixture(scope="session")
def faulty(build):
    """A plugin whose CUDA kernels are built with the shim. Its operator `sound` is right."""
    path = build / "tests" / "cuda" / "simulated" / "faulty.so"
    if not path.exists():
        pytest.skip("the shim needs a C++ compiler")
    return path


@pytest.fixture(scope="session")
def simulated_driver(faulty):
    """The environment of a process whose CUDA driver is the simulated driver."""
    return {**os.environ, "LD_LIBRARY_PATH": str(faulty.parent)}


@pytest.fixture
def no_driver():
    with contextlib.suppress(OSError):
        ctypes.CDLL("libcuda.so.1")
        pytest.skip("this machine has a CUDA driver")
