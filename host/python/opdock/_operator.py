"""opdock.Operator: an operator as a Python function."""

from __future__ import annotations

import functools
import importlib
import itertools
import weakref
from collections.abc import Callable, Hashable, Sequence
from sys import modules
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from opdock import _arrays, _native
from opdock._arrays import Array
from opdock._binding import Binding
from opdock._call import Call
from opdock._descriptors import DIFFERENTIABLE, GRAPH, MUTATED, Descriptor, python_name
from opdock._entries import entries_of, is_scipy
from opdock._errors import Error
from opdock._graph import Graph
from opdock._pattern import Operand
from opdock._tensor import Tensor

if TYPE_CHECKING:
    from opdock._native import BindingHandle
    from opdock._plugin import Library

# A learning rate that changes at every step must not fill memory with bindings.
_MAX_CACHED_BINDINGS = 64

# A compiled graph can name an operator only by a constant.
operators_by_id: weakref.WeakValueDictionary[str, Operator] = weakref.WeakValueDictionary()
_ids = map(str, itertools.count())

_Class = TypeVar("_Class", bound=type)


def _with_shortcut(base: _Class) -> _Class:
    """Lets the extension serve common calls by itself, from the bindings in `_shortcuts`."""
    subclass = _native.with_shortcut(
        base, Tensor, Graph, lambda handle, as_torch: Tensor(*Operand.of(handle, as_torch))
    )
    subclass.__doc__ = base.__doc__
    return subclass


@_with_shortcut
class Operator:
    """Takes inputs by position or name, and attributes as keywords.

    `out=` gives memory for dense results. `fallback=True` allows a call that has no sparse kernel
    to run on dense copies. `sparse_grad="name"` asks for that input's gradient as row_sparse.
    """

    def __init__(
        self, library: Library, descriptor: Descriptor, bound: dict[str, Any] | None = None
    ) -> None:
        self.descriptor = descriptor
        self.__name__ = python_name(descriptor.name)
        self.__qualname__ = f"{library.name}.{descriptor.name}"
        self.__signature__ = descriptor.signature(with_attributes=bound is None)
        self.__doc__ = descriptor.docstring(self.__signature__)
        self._library = library
        self._input_names = [python_name(item.name) for item in descriptor.inputs]
        self._takes_out = "out" not in descriptor.own_names()
        self._bindings: dict[Hashable, Binding] = {}
        self._shortcuts: dict[Hashable, BindingHandle] = {}
        self._bound = bound
        self._own_binding = None if bound is None else self._new_binding(bound)
        self._id = next(_ids)
        operators_by_id[self._id] = self

    def __call__(self, /, *inputs: Any, **keywords: Any) -> Any:
        if "torch._dynamo" in modules:
            from opdock._compile import call

            return call(self, inputs, keywords)
        return self._call(inputs, keywords)

    def bind(self, /, **attributes: Any) -> Operator:
        """The operator with its attributes fixed. The result holds a stateful operator's state."""
        return Operator(self._library, self.descriptor, {**(self._bound or {}), **attributes})

    def vjp(self, /, *inputs: Any, **keywords: Any) -> tuple[Any, Callable[..., tuple[Any, ...]]]:
        """The results and their pullback, without torch's autograd.

        `pullback(dy)` takes a gradient, or None, for each result. It gives one for each input, None
        for those that are not differentiable. It reads the inputs and results as they are then.
        """
        given, out, attributes = self._sort(inputs, keywords)
        binding = self._binding(attributes)
        operands = [
            Operand(each.pattern, _arrays.detached(each.values))
            if each and each.values is not None
            else each
            for each in _operands(binding, given, borrow=False)
        ]
        targets = _targets(binding, out)
        call = Call(binding, as_torch=bool(_torch_tensors(given, targets)))
        outputs = _forward(call, operands, targets)
        saved = [
            None if values is None else _arrays.detached(values)
            for values in call.remember(operands, outputs)
        ]
        wanted = [
            bool(operand and argument.flags & DIFFERENTIABLE) and _is_float(operand)
            for operand, argument in zip(operands, binding.inputs, strict=False)
        ]
        as_scipy = _gives_scipy(call, given, operands)

        def pullback(*output_grads: Any) -> tuple[Any, ...]:
            grads = call.backward(saved, _gradients(binding, output_grads), wanted)
            return tuple(
                grad and _result(Operand.of(grad, call.as_torch), as_scipy) for grad in grads
            )

        return _results(binding, outputs, out, as_scipy), pullback

    def _call(self, inputs: Sequence[Any], keywords: dict[str, Any]) -> Any:
        given, out, attributes = self._sort(inputs, keywords)
        binding = self._binding(attributes)
        targets = _targets(binding, out)
        tensors = _torch_tensors(given, targets)
        recording = (
            any(each.requires_grad for each in tensors) and modules["torch"].is_grad_enabled()
        )
        operands = _operands(binding, given, borrow=not recording)
        call = Call(binding, as_torch=bool(tensors))
        if recording:
            outputs = _autograd().forward_with_graph(call, operands, targets)
        else:
            outputs = _forward(call, operands, targets)
        return _results(binding, outputs, out, _gives_scipy(call, given, operands))

    def _sort(
        self, inputs: Sequence[Any], keywords: dict[str, Any]
    ) -> tuple[list[Any], Any, dict[str, Any]]:
        """The inputs in order, `out`, and the remaining keywords."""
        given, out, attributes = list(inputs), None, {}
        for name, value in keywords.items():
            if name in self._input_names:
                position = self._input_names.index(name)
                if position < len(inputs):
                    raise Error(f"{self.__qualname__}: got {name} both by position and by name")
                given += [None] * (position + 1 - len(given))
                given[position] = value
            elif name == "out" and self._takes_out:
                out = value
            else:
                attributes[name] = value
        return given, out, attributes

    def _new_binding(self, attributes: dict[str, Any]) -> Binding:
        return Binding(self._library.handle, self.__qualname__, self.descriptor, attributes)

    def _binding(self, attributes: dict[str, Any]) -> Binding:
        if self._own_binding and attributes:
            raise Error(
                f"{self.__qualname__}: a bound operator takes no attributes, but got "
                f"{', '.join(attributes)}; call bind() again to change them"
            )
        key = _native.binding_key(attributes)
        if key is None or (self.descriptor.stateful and not self._own_binding):
            return self._new_binding(attributes)
        binding = self._bindings.get(key)
        if binding is None:
            if len(self._bindings) >= _MAX_CACHED_BINDINGS:
                self._bindings, self._shortcuts = {}, {}
            binding = self._bindings[key] = self._own_binding or self._new_binding(attributes)
            if self._takes_out and not binding.fallback:
                self._shortcuts[key] = binding.handle
        return binding

    def __reduce__(self) -> tuple[Any, ...]:
        return Operator, (self._library, self.descriptor, self._bound)

    def __repr__(self) -> str:
        bound = ", ".join(f"{name}={value!r}" for name, value in (self._bound or {}).items())
        return f"<opdock.Operator {self.__qualname__}{f'({bound})' if bound else ''}>"


# ---- From the user's objects ---------------------------------------------------------------------


def _operand(value: Any, flags: int, borrow: bool) -> Operand | None:
    """Unless it may `borrow` for one call, it does not change with the user's SciPy matrix."""
    if value is None:
        return None
    if isinstance(value, (Tensor, Graph)):
        pattern, values = value._operand()
        return Operand(pattern, None if values is None else _arrays.as_array(values))
    entries = entries_of(value, as_graph=bool(flags & GRAPH))
    if entries is None:
        if isinstance(value, list | tuple) and not value:
            value = np.empty(0, np.int64)  # NumPy would say float64, but such a list is of ids
        return Operand(None, _writable(value) if flags & MUTATED else _arrays.as_array(value))
    if flags & GRAPH:
        return Operand(entries.to_graph(borrow=borrow), None)
    operand = entries.to_operand(borrow=borrow)
    in_place = operand.values is entries.values and (
        not is_scipy(value) or value.format in ("csr", "csc", "coo")
    )
    if flags & MUTATED and not in_place:
        raise Error("cannot update a matrix in place unless it is sorted and free of repeats")
    if is_scipy(value) and not (borrow or flags & MUTATED):
        return Operand(operand.pattern, np.array(operand.values))
    return operand


def _writable(value: Any) -> Array:
    array = _arrays.as_array(value)
    if not _arrays.same_memory(array, value):
        raise Error(
            f"cannot write into this {type(value).__name__}, only into a NumPy array "
            "in native byte order or a torch tensor"
        )
    return array


def _operands(binding: Binding, given: Sequence[Any], borrow: bool) -> list[Operand | None]:
    if len(given) > len(binding.inputs):
        raise Error(
            f"{binding.name}: takes {len(binding.inputs)} inputs "
            f"({', '.join(item.name for item in binding.inputs)}) but got {len(given)}; "
            "attributes go by keyword"
        )
    operands = []
    for value, argument in zip(given, binding.inputs, strict=False):
        try:
            operands.append(_operand(value, argument.flags, borrow))
        except Error as error:
            raise error.within(f"{binding.name}: {argument.name}") from None
    return operands


def _one_for_each_result(binding: Binding, what: str, items: Sequence[Any]) -> Sequence[Any]:
    if len(items) != binding.num_results:
        raise Error(
            f"{binding.name}: has {binding.num_results} results, but got {len(items)} {what}"
        )
    return items


def _targets(binding: Binding, out: Any) -> list[Array | None]:
    if out is None:
        return []
    arrays = _one_for_each_result(binding, "in out", out if isinstance(out, tuple) else [out])
    try:
        return [None if array is None else _writable(array) for array in arrays]
    except Error as error:
        raise error.within(f"{binding.name}: out") from None


def _gradients(binding: Binding, grads: Sequence[Any]) -> list[Operand | None]:
    if binding.num_results > 1 and len(grads) == 1 and isinstance(grads[0], tuple):
        grads = grads[0]
    _one_for_each_result(binding, "gradients", grads)
    try:
        return [_operand(grad, 0, borrow=True) for grad in grads]
    except Error as error:
        raise error.within(f"{binding.name}: a result's gradient") from None


def _torch_tensors(given: Sequence[Any], targets: Sequence[Array | None]) -> list[Array]:
    if "torch" not in modules:
        return []
    values = [value.values if isinstance(value, Tensor) else value for value in given]
    return [*filter(_arrays.is_torch, [*values, *targets])]


def _is_float(operand: Operand | None) -> bool:
    values = operand and operand.values
    return values is not None and any(
        kind in _arrays.dtype_name(values) for kind in ("float", "complex")
    )


def _forward(
    call: Call, operands: Sequence[Operand | None], targets: Sequence[Array | None]
) -> list[Operand]:
    return (_autograd().forward if call.as_torch else Call.forward)(call, operands, targets)


@functools.cache
def _autograd() -> Any:
    """The module that imports torch."""
    return importlib.import_module("opdock._autograd")


# ---- To the user's objects -----------------------------------------------------------------------


def _gives_scipy(call: Call, given: Sequence[Any], operands: Sequence[Operand | None]) -> bool:
    if call.as_torch:
        return False
    sparse = [value for value, each in zip(given, operands, strict=True) if each and each.pattern]
    return bool(sparse) and all(map(is_scipy, sparse))


def _result(output: Operand, as_scipy: bool) -> Any:
    if output.pattern is None:
        return output.values
    tensor = Tensor(*output)
    has_format = tensor.stype != "row_sparse" and tensor.dtype != "float16"
    return tensor.to_scipy() if as_scipy and has_format else tensor


def _results(binding: Binding, outputs: Sequence[Operand], out: Any, as_scipy: bool) -> Any:
    results = [_result(output, as_scipy) for output in outputs[: binding.num_results]]
    for i, target in enumerate(out if isinstance(out, tuple) else [out]):
        if target is not None:
            results[i] = target
    return packed(results)


def packed(results: Sequence[Any]) -> Any:
    """None, one result or a tuple."""
    return tuple(results) if len(results) > 1 else results[0] if results else None
