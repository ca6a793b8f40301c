"""opdock.Operator: an operator as a Python function."""

from __future__ import annotations

import functools
import importlib
import itertools
import weakref
from collections.abc import Callable, Hashable, Sequence
from sys import modules
from typing import TYPE_CHECKING, Any, TypeVar

from opdock import _arguments, _native
from opdock._core import call as _call
from opdock._core import framework as _arrays
from opdock._core.binding import Binding, plain_attributes
from opdock._core.pattern import Operand, Pattern, parts_of, values_of
from opdock._core.saved import Saved
from opdock._descriptors import DIFFERENTIABLE, Descriptor, python_name
from opdock._errors import UNSUPPORTED, Error
from opdock._graph import Graph
from opdock._tensor import Tensor

if TYPE_CHECKING:
    from opdock._native import BindingHandle, Handle
    from opdock._plugin import Library

# A learning rate that changes at every step must not fill memory with bindings.
_MAX_CACHED_BINDINGS = 64

# A compiled graph can name an operator only by a constant.
operators_by_id: weakref.WeakValueDictionary[str, Operator] = weakref.WeakValueDictionary()
_ids = map(str, itertools.count())

_Class = TypeVar("_Class", bound=type)


def sparse_result(handle: Handle, values: Any) -> Tensor:
    return Tensor(Pattern.of(handle), values)


def _with_shortcut(base: _Class) -> _Class:
    """Lets the extension serve common calls by itself, from the bindings in `_shortcuts`."""
    _native.use_tensor_maker(sparse_result)
    subclass = _native.with_shortcut(base, Tensor, Graph)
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
        # A pickle of release 1.0 holds the descriptor of the library that was loaded then.
        self._descriptor = descriptor = library.descriptor(descriptor.name)
        self.__name__ = python_name(descriptor.name)
        self.__qualname__ = f"{library.name}.{descriptor.name}"
        self.__signature__ = descriptor.signature(with_attributes=bound is None)
        self.__doc__ = descriptor.docstring(self.__signature__)
        self._library = library
        self._input_names = [python_name(item.name) for item in descriptor.inputs]
        self._input_flags = [item.flags for item in descriptor.inputs]
        self._takes_out = "out" not in descriptor.own_names()
        self._bindings: dict[Hashable, Binding] = {}
        self._shortcuts: dict[Hashable, tuple[BindingHandle, Binding]] = {}
        self._bound = bound
        self._own_binding = None if bound is None else self._new_binding(bound)
        self._id = next(_ids)
        operators_by_id[self._id] = self

    def __call__(self, /, *inputs: Any, **keywords: Any) -> Any:
        if "torch._dynamo" in modules:
            from opdock._frameworks.torch.tracing import call

            return call(self, inputs, keywords)
        return self._call(inputs, keywords)

    def bind(self, /, **attributes: Any) -> Operator:
        """The operator with its attributes fixed. The result holds a stateful operator's state."""
        fixed = plain_attributes(self.__qualname__, self._descriptor, attributes)
        return Operator(self._library, self._descriptor, {**(self._bound or {}), **fixed})

    def vjp(self, /, *inputs: Any, **keywords: Any) -> tuple[Any, Callable[..., tuple[Any, ...]]]:
        """The results and their pullback, without torch's autograd.

        `pullback(dy)` takes a gradient, or None, for each result. It gives one for each input, None
        for those that are not differentiable. It has its own copy of the values that it needs.
        """
        given, out, attributes = self._sort(inputs, keywords)
        binding = self._binding(attributes)
        operands = _arguments.operands(binding, given, borrow=False)
        _arguments.check_edge_order(binding, given, operands, _arguments.dense_values(operands))
        operands = [
            Operand(each.pattern, _arrays.detached(each.values))
            if each and each.values is not None
            else each
            for each in operands
        ]
        targets = _arguments.targets(binding, out)
        as_torch = bool(_arguments.torch_tensors(given, targets))
        if as_torch:
            outputs, tape = _autograd().forward(binding, operands, targets)
        else:
            outputs, tape = _call.forward(binding, operands, targets, as_torch)
        results = _arguments.dense_values(outputs[: binding.num_results])
        _arguments.check_edge_order(binding, given, operands, results)
        saved = Saved(tape, values_of([*operands, *outputs]))
        wanted = [
            bool(argument.flags & DIFFERENTIABLE) and _arguments.is_float(operand)
            for operand, argument in zip(operands, binding.inputs, strict=False)
        ]
        scipy_like = None if as_torch else _arguments.first_scipy(given, operands)
        likes = [(None if scipy_like is None else value, value) for value in given]

        def pullback(*output_grads: Any) -> tuple[Any, ...]:
            grads = _arguments.gradients(binding, output_grads)
            found = tape.backward(saved.read(), [*map(parts_of, grads)], wanted)
            return tuple(
                grad and _arguments.result(Operand.of(grad, as_torch), *like)
                for grad, like in zip(found, likes, strict=True)
            )

        return _arguments.results(binding, given, outputs, out, scipy_like), pullback

    def _call(self, inputs: Sequence[Any], keywords: dict[str, Any]) -> Any:
        """The general path, for what the extension's shortcut leaves."""
        given, out, attributes = self._sort(inputs, keywords)
        binding = self._binding(attributes)
        targets = _arguments.targets(binding, out)
        tensors = _arguments.torch_tensors(given, targets)
        recording = (
            any(each.requires_grad for each in tensors) and modules["torch"].is_grad_enabled()
        )
        operands = _arguments.operands(binding, given, borrow=not recording)
        _arguments.check_edge_order(binding, given, operands, _arguments.dense_values(operands))
        if recording:
            outputs = _autograd().forward_and_record(binding, operands, targets)
        elif tensors:
            outputs, _ = _autograd().forward(binding, operands, targets)
        else:
            outputs, _ = _call.forward(binding, operands, targets, as_torch=False)
        results = _arguments.dense_values(outputs[: binding.num_results])
        _arguments.check_edge_order(binding, given, operands, results)
        scipy_like = None if tensors else _arguments.first_scipy(given, operands)
        return _arguments.results(binding, given, outputs, out, scipy_like)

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
        return Binding(self._library.handle, self.__qualname__, self._descriptor, attributes)

    def _binding(self, attributes: dict[str, Any]) -> Binding:
        if self._own_binding and attributes:
            raise Error(
                f"{self.__qualname__}: a bound operator takes no attributes, but got "
                f"{', '.join(attributes)}; call bind() again to change them"
            )
        attributes = plain_attributes(self.__qualname__, self._descriptor, attributes)
        key = _native.binding_key(attributes)
        if key is None or (self._descriptor.stateful and not self._own_binding):
            return self._new_binding(attributes)
        binding = self._bindings.get(key)
        if binding is None:
            if len(self._bindings) >= _MAX_CACHED_BINDINGS:
                self._bindings, self._shortcuts = {}, {}
            binding = self._bindings[key] = self._own_binding or self._new_binding(attributes)
            if self._takes_out and not binding.fallback:
                self._shortcuts[key] = binding.handle, binding
        return binding

    def __reduce__(self) -> tuple[Any, ...]:
        self._check_copyable()
        return _rebuild, (self._library, self._descriptor.name, self._bound)

    def __deepcopy__(self, memo: object) -> Operator:
        self._check_copyable()
        return Operator(self._library, self._descriptor, self._bound)

    def _check_copyable(self) -> None:
        if self._descriptor.stateful and self._bindings:
            raise Error(
                f"{self.__qualname__}: has run, and its state cannot be copied; "
                "copy it before its first call, or call bind() for one with a new state",
                UNSUPPORTED,
            )

    def __repr__(self) -> str:
        bound = ", ".join(f"{name}={value!r}" for name, value in (self._bound or {}).items())
        return f"<opdock.Operator {self.__qualname__}{f'({bound})' if bound else ''}>"


def _rebuild(library: Library, name: str, bound: dict[str, Any] | None) -> Operator:
    """Pickles name this function."""
    return Operator(library, library.descriptor(name), bound)


@functools.cache
def _autograd() -> Any:
    """The module that imports torch."""
    return importlib.import_module("opdock._frameworks.torch.autograd")
