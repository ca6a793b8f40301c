"""An operator bound to its attributes."""

from __future__ import annotations

import numbers
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from opdock import _native
from opdock._core import framework as _arrays
from opdock._core.framework import Array
from opdock._descriptors import (
    MUTATED,
    RANDOM,
    ROW_SPARSE_GRAD,
    SAVED,
    TEXT_ATTRS,
    UNREAD,
    Descriptor,
    arguments,
    python_name,
)
from opdock._errors import Error, within

if TYPE_CHECKING:
    from opdock._native import PluginHandle


class Binding:
    """`keywords` holds the attributes, and the options `fallback` and `sparse_grad`."""

    def __init__(
        self, plugin: PluginHandle, name: str, descriptor: Descriptor, keywords: dict[str, Any]
    ) -> None:
        self.name = name
        attributes = dict(keywords)
        options = {
            option: attributes.pop(option)
            for option in ("fallback", "sparse_grad")
            if option in attributes and option not in descriptor.own_names()
        }
        self.stateful = descriptor.stateful
        texts = tuple(self._texts(descriptor, attributes))
        self.handle, inputs, outputs = _native.bind(plugin, descriptor.name, texts)
        self.inputs = arguments(inputs)
        self.outputs = arguments(outputs)
        self.num_results = sum(not output.flags & SAVED for output in self.outputs)
        self.mutated = [i for i, item in enumerate(self.inputs) if item.flags & MUTATED]
        self.random = bool(descriptor.flags & RANDOM)
        self.fallback = bool(options.get("fallback"))
        self.sparse_grads = self._offering_sparse_grads(options.get("sparse_grad"))

    def read_by_backward(self, values: Sequence[Array | None]) -> list[Array | None]:
        """From the values of a call's inputs and then its outputs, with None for the unread."""
        both = self.inputs[: len(values) - len(self.outputs)] + self.outputs
        return [
            None if argument.flags & UNREAD else array
            for argument, array in zip(both, values, strict=True)
        ]

    def _texts(self, descriptor: Descriptor, attributes: dict[str, Any]) -> list[bytes]:
        spellings = {python_name(item.name): item.name for item in descriptor.attributes}
        texts = []
        for name, value in attributes.items():
            if value is None and (name in spellings or descriptor.flags & TEXT_ATTRS):
                continue
            text = str(value) if descriptor.flags & TEXT_ATTRS else _as_text(value)
            if "=" in name or re.search("[\0\ud800-\udfff]", name + text):
                raise Error(f"{self.name}: {name!r}={text!r} cannot be passed as an attribute")
            texts.append(f"{spellings.get(name, name)}={text}".encode())
        return texts

    def _offering_sparse_grads(self, names: Any) -> list[int]:
        offered = {
            python_name(item.name): i
            for i, item in enumerate(self.inputs)
            if item.flags & ROW_SPARSE_GRAD
        }
        listed = names if isinstance(names, list | tuple) else [] if names is None else [names]
        for name in listed:
            if not isinstance(name, str) or name not in offered:
                raise Error(
                    f"{self.name}: sparse_grad names inputs that offer a row_sparse gradient "
                    f"({', '.join(offered) or 'there are none'}), but got {name!r}"
                )
        return [offered[name] for name in listed]


def plain_attributes(name: str, descriptor: Descriptor, keywords: dict[str, Any]) -> dict[str, Any]:
    """With each array replaced by the numbers that it holds now."""

    def plain(keyword: str, value: Any) -> Any:
        try:
            if _arrays.is_tracked(value):
                raise Error("an attribute gets no gradient; pass its .detach(), or use an input")
        except Error as error:
            raise within(f"{name}: {keyword}", error) from None
        if type(value) in (list, tuple):
            return type(value)(plain(keyword, item) for item in value)
        if descriptor.flags & TEXT_ATTRS and isinstance(value, np.generic):
            return value
        return value.tolist() if hasattr(value, "tolist") else value

    return {keyword: plain(keyword, value) for keyword, value in keywords.items()}


def _as_text(value: Any) -> str:
    """In the host's syntax. The host judges whether the value suits the attribute."""
    if isinstance(value, np.ndarray | np.generic) or _arrays.is_torch(value):
        value = value.tolist()
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, numbers.Real) and not isinstance(value, numbers.Integral):
        return repr(float(value))
    if isinstance(value, list | tuple | range):
        return f"[{','.join(map(_as_text, value))}]"
    return str(value)
