from collections.abc import Callable, Hashable
from typing import Any, NewType, TypeAlias, TypeVar

from numpy.typing import NDArray

# Capsules that hold a reference to the handles of <opdock/host.h>.
PluginHandle = NewType("PluginHandle", object)
BindingHandle = NewType("BindingHandle", object)
Handle = NewType("Handle", object)

_Class = TypeVar("_Class", bound=type)
_Shape: TypeAlias = tuple[int, ...]
_Device: TypeAlias = tuple[int, int]
_Handles: TypeAlias = tuple[Handle | None, ...]
# The fields of the records in _descriptors.py, in order.
_Records: TypeAlias = tuple[tuple[Any, ...], ...]
# Binding, inputs, outputs, fallback, random key, stream, whether to use torch's threads.
Request: TypeAlias = tuple[BindingHandle, _Handles, _Handles, bool, int | None, int, bool]

version: str

def get_threads() -> int: ...
def set_threads(count: int, /) -> None: ...
def set_seed(seed: int, /) -> None: ...

# Gives the handle, path, name, version, doc and operators.
def load(name_or_path: bytes, /) -> tuple[PluginHandle, bytes, str, str, str | None, _Records]: ...
def check_operator_name(plugin: PluginHandle, name: str, /) -> None: ...

# Gives the handle, inputs and outputs.
def bind(
    plugin: PluginHandle, name: str, attributes: tuple[bytes, ...], /
) -> tuple[BindingHandle, _Records, _Records]: ...

# Takes a NumPy array or a DLPack capsule.
def wrap(array: object, /) -> Handle: ...
def wrap_on_stream(capsule: object, stream: int, /) -> Handle: ...

# With `rows`, `indices` has the columns.
def sparse(
    stype: str,
    shape: _Shape,
    indptr: NDArray[Any] | None,
    rows: NDArray[Any] | None,
    indices: NDArray[Any],
    values: Handle | None,
    flags: int,
    /,
) -> Handle: ...
def outline(stype: str, shape: _Shape, dtype: str, device: _Device, /) -> Handle: ...

# If `like` is dense, any `values` are the result.
def with_values(like: Handle, values: Handle | None, /) -> Handle: ...
def transposed(matrix: Handle, /) -> Handle: ...
def to_device(tensor: Handle, device: _Device, /) -> Handle: ...
def to_dense(tensor: Handle, /) -> Handle: ...

# Gives the storage type, shape, dtype, nnz, device and the address of the values.
def describe(tensor: Handle, /) -> tuple[str, _Shape, str, int, _Device, int]: ...

# Of "indptr", "indices" or "edge_ids"; None if the tensor has no such array.
def copy_index_array(tensor: Handle, name: str, /) -> NDArray[Any] | None: ...
def to_numpy(tensor: Handle, /) -> NDArray[Any]: ...
def to_torch(tensor: Handle, /) -> Any: ...
def to_dlpack(tensor: Handle, /) -> object: ...

# Gives the outputs, a stand-in for each input and then each output, and the random key.
def forward(request: Request, /) -> tuple[tuple[Handle, ...], _Handles, int]: ...
def infer(request: Request, /) -> tuple[Handle, ...]: ...
def backward(request: Request, output_grads: _Handles, wanted: bytes, /) -> _Handles: ...
def use_torch(
    tensor_type: type,
    parameter_type: type,
    is_recorded: Callable[[Any], bool | None],
    to_dlpack: Callable[[Any], object],
    from_dlpack: Callable[[object], Any],
    /,
) -> None: ...
def use_recorder(record: Callable[..., tuple[Any, ...]], /) -> None: ...
def binding_key(keywords: dict[str, Any], /) -> Hashable | None: ...
def with_shortcut(
    base: _Class,
    tensor_class: type,
    graph_class: type,
    make_tensor: Callable[[Handle, Any], object],
    /,
) -> _Class: ...
