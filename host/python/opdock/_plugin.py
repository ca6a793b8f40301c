"""opdock.load and opdock.Plugin."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any

from opdock._core.library import Library, reopen
from opdock._descriptors import python_name
from opdock._errors import Error
from opdock._operator import Operator


def load(name_or_path: str | os.PathLike[str]) -> Plugin:
    """Loads a plugin as its file is now.

    A path has a slash or ends in ".so". A name is sought in $OPDOCK_PLUGIN_PATH, among opdock's own
    plugins, and then among those that installed packages register.
    """
    source = os.fsdecode(name_or_path)
    if "\0" in source:
        raise Error(f"{source!r} is not a plugin's name or path")
    is_path = isinstance(name_or_path, os.PathLike) or "/" in source or source.endswith(".so")
    return Plugin(Library(os.path.abspath(source) if is_path else source))


def _reopen(source: str, version: str, modified: int) -> Library:
    """Pickles of release 1.0 name this function, and hold no plugin's name."""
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
