from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias, TypeVar

from numpy.typing import NDArray

version: str

# The constants of <opdock/abi.h> and <opdock/host.h>, without OPDOCK_.
FAILED: int
INVALID: int
UNSUPPORTED: int
NOT_FOUND: int
BAD_PLUGIN: int
UNKNOWN: int
LOAD_ISOLATED: int
LOAD_IN_PROCESS: int
ARG_DIFFERENTIABLE: int
ARG_OPTIONAL: int
ARG_MUTATED: int
ARG_GRAPH: int
ARG_ROW_SPARSE_GRAD: int
ARG_SAVED: int
ARG_UNREAD: int
OP_RANDOM: int
OP_TEXT_ATTRS: int
OP_ZERO_IS_ABSENT: int
ATTR_BOOL: int
ATTR_INT: int
ATTR_FLOAT: int
ATTR_CHOICE: int
ATTR_STRING: int
ATTR_INT_LIST: int
ATTR_OPTIONAL: int
ENTRIES_BORROW: int
ENTRIES_GRAPH: int
ENTRIES_IN_ORDER: int
ENTRIES_VOLATILE: int
GRAD_NONE: int
GRAD_LIKE_INPUT: int
GRAD_ROW_SPARSE: int
HINT_ELEMENTWISE: int
HINT_PIECEWISE_LINEAR: int
HINT_IGNORES_KEY: int
INPUT: int
OUTPUT: int
STEP_NUMBER: int
STEP_INPUT: int
STEP_INPUT_NNZ: int
STEP_ATTR: int
STEP_ADD: int
STEP_SUB: int
STEP_MUL: int
STEP_DIV: int
STEP_MOD: int
STEP_MIN: int
STEP_MAX: int
STEP_BROADCAST: int
STEP_UNKNOWN: int
STEP_EQUAL: int
STEP_AT_MOST: int
STEP_CHOSEN_BY: int
STEP_OUTPUT: int
STEP_OUTPUT_NNZ: int
STEP_OUTPUT_PATTERN: int
STEP_BATCH: int

# This comes before any other function.
def create_host(error_type: type, note_warning: Callable[[str], None], /) -> None: ...

# The host calls this function with the number of a GPU that has no memory left for its pool.
def set_reclaim(function: Callable[[int], None], /) -> None: ...
def get_threads() -> int: ...
def set_threads(count: int, /) -> None: ...
def set_seed(seed: int, /) -> None: ...
def empty_cache() -> None: ...

# A reference to one of the host's tensors. One without values is an outline.
class Handle:
    stype: str
    shape: tuple[int, ...]
    dtype: str
    nnz: int
    device: str
    address: int
    is_graph: bool  # whether it was made with ENTRIES_GRAPH
    lent: Any  # of a result on a GPU, the array from Framework.empty with its values; else None
    def with_values(self, values: Handle | None, /) -> Handle: ...
    def transposed(self) -> Handle: ...
    def to_device(self, device: str, /) -> Handle: ...
    def to_dense(self) -> Handle: ...
    def shares_pattern(self, other: Handle, /) -> bool: ...
    # Copies "indptr", "indices" or "edge_ids", if the tensor has that array.
    def index_array(self, name: str, /) -> NDArray[Any] | None: ...
    # Gives that array as a dense tensor that shares the pattern's memory and keeps it alive. An
    # array that the pattern borrows is copied.
    def index_view(self, name: str, /) -> Handle | None: ...
    def hash_rows(self, rows: NDArray[Any], /) -> int: ...
    # These two share the stored values.
    def to_numpy(self) -> NDArray[Any]: ...
    def __dlpack__(self, **options: object) -> object: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...

def numpy_bfloat16() -> Any: ...

# Takes a NumPy array, or a DLPack capsule and the current stream of its device. `gpu` is the number
# of that device, which a capsule of managed memory does not give.
def wrap(array: object, stream: int = 0, gpu: int = -1, /) -> Handle: ...

# The same memory, with the promise that it never changes.
def as_constant(values: Handle, /) -> Handle: ...

# For the address of each frozen tensor's values, this has any object and then the Handles with
# those constant values. A call uses one of them in place of an input with its pattern and memory.
frozen: dict[int | None, tuple[Any, ...]]

# A call reads a matrix of one of these very classes itself, if its `data`, `indices` and `indptr`
# are NumPy's and in order. Each class has "csr" or "csc".
compressed_types: dict[type, str]

def outline(
    stype: str, shape: tuple[int, ...], dtype: str, device: str, nnz: int = -1, /
) -> Handle: ...

# Gives the graph, and any ids and weights. A shape of UNKNOWN leaves the nodes to the file.
def read_edges(
    blocks: Iterator[bytes],
    shape: tuple[int, ...],
    relabel: bool,
    weights: bool,
    columns: str | None,
) -> tuple[Handle, NDArray[Any] | None, NDArray[Any] | None]: ...

# Unless the user states their number, a graph may have so many nodes, plus so many for each edge.
def inferred_nodes_limit() -> tuple[int, int]: ...

# With `rows`, `indices` has the columns.
def sparse(
    stype: str,
    shape: tuple[int, ...],
    indptr: NDArray[Any] | None,
    rows: NDArray[Any] | None,
    indices: NDArray[Any],
    values: Handle | None,
    flags: int,
    /,
) -> Handle: ...

# Gives the plugin's handle, path, name, version, doc and operators, under those keys.
def load(
    name_or_path: bytes, flags: int = 0, timeout: float = 0, memory_limit: int = 0, /
) -> dict[str, Any]: ...
def check_operator_name(plugin: object, name: str, /) -> None: ...

_Class = TypeVar("_Class", bound=type)
_Binding = TypeVar("_Binding", bound=Binding)

class Binding:
    @classmethod
    def bind(
        cls: type[_Binding],
        plugin: object,
        name: str,
        texts: tuple[bytes, ...],
        keywords: dict[str, Any],
        allows_fallback: bool,
        /,
    ) -> _Binding: ...
    # Gives inputs, outputs, shapes, linear, hints, has_tangent and has_curvature (any kernel).
    def describe(self) -> dict[str, Any]: ...

def find_binding(
    bindings: tuple[_Binding, ...], keywords: dict[str, Any], /
) -> _Binding | None: ...

# The base class of Pattern.
class Indexed:
    # What was stored here. If nothing was, reading it stores and gives self._make_arrays().
    arrays: Any

class Operand:
    _pattern: Any
    _values: Any

# native.h describes the fields.
class Operator:
    _bindings: tuple[Any, ...]
    _places: dict[str, int]
    _frameworks: dict[type, Any]

def with_vectorcall(base: _Class, /) -> _Class: ...

class Outcome:
    values: list[Any]  # of each output, the saved ones included
    outlines: tuple[Any, ...]  # of each input and then each output; None for an absent input
    key: int

# A Pattern, an outline or None for each argument, and likewise its values or None.
_Patterns: TypeAlias = tuple[object, ...]
_Values: TypeAlias = tuple[Any, ...]
# It is told when the host begins (True) and ends work such as "copy".
_Trace: TypeAlias = Callable[[str, bool], None]

def forward(
    framework: object,
    binding: Binding,
    patterns: _Patterns,
    values: _Values,
    out: _Values,
    key: int | None,
    trace: _Trace | None = None,
    /,
) -> Outcome: ...
def backward(
    framework: object,
    binding: Binding,
    outlines: _Patterns,
    values: _Values,
    key: int | None,
    grad_patterns: _Patterns,
    grad_values: _Values,
    wanted: bytes,
    trace: _Trace | None = None,
    /,
) -> tuple[Handle | None, ...]: ...
def infer(binding: Binding, inputs: tuple[Handle | None, ...], /) -> tuple[Handle, ...]: ...

# The steps (operation, a, b, c) of the shape rule, in which a token is a position in the list. It
# gives None if the operator has no rule.
def size_steps(
    binding: Binding, inputs: tuple[Handle | None, ...], /
) -> list[tuple[int, int, int, int]] | None: ...

# Whether the kernel for these outlines has one.
def has_backward(binding: Binding, inputs: tuple[Handle | None, ...], /) -> bool: ...

# Gives the value of a framework's `native`. torch.c names the keywords.
def describe_torch(**objects: object) -> object: ...

# Until it gets None, this thread's calls run on the threads of the OpenBLAS that a loaded extension
# module links, if there is one.
def borrow_blas_threads(path: bytes | None, /) -> None: ...

# The flat call. find(plugin, version, local) gives a plugin's handle, a bound operator's binding or
# None, and an object to keep for as long as they are used. It raises opdock.Error if there is none.
def flat_start(
    find: Callable[[str, str, str | None], tuple[object, Binding | None, object]], /
) -> None: ...
def flat_forget_names() -> None: ...
def flat_check(name: str, /) -> None: ...
def version_serves(found: str, needed: str, /) -> bool: ...
def flat_run(
    framework: object, name: str, arrays: Sequence[Any], trace: _Trace | None, /
) -> list[Any]: ...
def flat_pattern(storage: str, arrays: tuple[Handle, ...], /) -> Handle: ...

# The result keeps the arrays, and unpins them when it dies.
def flat_pin(pattern: Handle, arrays: tuple[Handle, ...], /) -> object: ...

# The folder that holds torch.so.
def bridge_folder() -> str: ...

# Opens the bridge to torch, lends it the Flat, and says whether it has defined its operators.
def flat_attach_onnxruntime(path: bytes, /) -> None: ...
def flat_attach(path: bytes, /) -> bool: ...

# Opens the bridge to XLA, lends it the Flat, and gives capsules of its handlers for CPU and CUDA.
def flat_attach_xla(path: bytes, /) -> tuple[object, object]: ...
