"""Custom tensor operators, dense and sparse, for NumPy, SciPy, PyTorch and JAX.

import opdock

sparse = opdock.load("sparse")
y = sparse.dot(A, x, transpose_a=True)
"""

import sys as _sys

from opdock import _native
from opdock._bridges import get_bridge
from opdock._command import check, get_include
from opdock._core.imports import import_with as _import_with
from opdock._errors import Error, FallbackWarning
from opdock._graph import Graph
from opdock._inline import load_inline
from opdock._operator import Operator
from opdock._plugin import Plugin, load
from opdock._settings import empty_cache, get_num_threads, set_num_threads, set_seed
from opdock._tensor import Tensor, tensor

# A free-threaded Python takes the lock as it imports the extension, unless it was told not to.
if not getattr(_sys, "_is_gil_enabled", lambda: True)():
    raise ImportError(
        "opdock needs the global interpreter lock; run without PYTHON_GIL=0 or -X gil=0"
    )

__version__ = _native.version

__all__ = [
    "Error",
    "FallbackWarning",
    "Graph",
    "Operator",
    "Plugin",
    "Tensor",
    "check",
    "empty_cache",
    "get_bridge",
    "get_include",
    "get_num_threads",
    "load",
    "load_inline",
    "set_num_threads",
    "set_seed",
    "tensor",
]

# A Tensor must be a pytree before the first jax.jit sees one.
_import_with("jax", "opdock._frameworks.jax")
