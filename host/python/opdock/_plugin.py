"""opdock.load and opdock.Plugin."""

from __future__ import annotations

import math
import numbers
import os
from collections.abc import Iterator
from typing import Any

from opdock import _native
from opdock._core.library import Library, Options, reopen
from opdock._descriptors import python_name
from opdock._errors import Error
from opdock._operator import Operator


def load(
    name_or_path: str | os.PathLike[str],
    *,
    isolated: bool | None = None,
    timeout: float | None = None,
    memory_limit: int | None = None,
) -> Plugin:
    """Loads a plugin as its file is now.

    A path has a slash or ends in ".so". A name is sought in $OPDOCK_PLUGIN_PATH, among opdock's own
    plugins, and then among those that installed packages register.

    An `isolated` plugin runs in worker processes, so that a crash is an `opdock.Error`. Each of its
    hooks may then have a `timeout` in seconds, and each worker a `memory_limit` in bytes. By
    default a plugin is isolated if $OPDOCK_ISOLATED is 1.
    """
    source = os.fsdecode(name_or_path)
    if "\0" in source:
        raise Error(f"{source!r} is not a plugin's name or path")
    is_path = isinstance(name_or_path, os.PathLike) or "/" in source or source.endswith(".so")
    options = load_options(isolated, timeout, memory_limit)
    return Plugin(Library(os.path.abspath(source) if is_path else source, options))


def load_options(isolated: bool | None, timeout: float | None, memory_limit: int | None) -> Options:
    if isolated is None and timeout is None and memory_limit is None:
        return ()
    if isolated not in (None, True, False):
        raise Error(f"load: isolated must be True, False or None, not {isolated!r}")
    for name, value, unit, least in (
        ("timeout", timeout, "seconds", math.ulp(0)),
        ("memory_limit", memory_limit, "bytes", 1),
    ):
        is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
        if value is not None and not (is_number and least <= value < 2**63):
            raise Error(f"load: {name} must be a positive number of {unit} or None, not {value!r}")
    flags = {None: 0, True: _native.LOAD_ISOLATED, False: _native.LOAD_IN_PROCESS}[isolated]
    return flags, float(timeout or 0), int(memory_limit or 0)


def _reopen(source: str, version: str, modified: int) -> Library:
    """Pickles of release 1.0 name this function. Later ones name `reopen` in this module."""
    return reopen(source, version, None)


class Plugin:
    """A plugin's operators, as attributes. `plugin["name"]` finds one too, and iterating gives all.

    An operator called `name`, `version` or `path` hides the property.
    """

    __module__ = "opdock"

    def __init__(self, library: Library) -> None:
        operators = {name: Operator(library, each) for name, each in library.descriptors.items()}
        self.name: str = library.name
        self.version: str = library.version
        self.path = library.path
        vars(self).update({python_name(name): each for name, each in operators.items()})
        self._library = library
        self._operators = operators
        summaries = [
            f"    {each.name}: {(each.doc or '').partition(chr(10))[0]}"
            for each in library.descriptors.values()
        ]
        self.__doc__ = "\n".join([library.doc or library.name, "", "Operators:", *summaries])

    def __getitem__(self, name: str) -> Operator:
        return self._operators[self._library.descriptor(name).name]

    def __getattr__(self, name: str) -> Operator:
        if name.startswith("_"):
            raise AttributeError(name)
        try:
            return self[name]
        except Error as error:
            raise _NoSuchOperator(str(error), error.code) from None

    def __iter__(self) -> Iterator[Operator]:
        return iter(self._operators.values())

    def __contains__(self, name: object) -> bool:
        return name in self._operators

    def __reduce__(self) -> tuple[Any, ...]:
        return Plugin, (self._library,)

    def __repr__(self) -> str:
        library = self._library
        return f"<opdock.Plugin {library.name} {library.version} from {library.path}>"


class _NoSuchOperator(Error, AttributeError):
    """Is both, so that hasattr() works."""
