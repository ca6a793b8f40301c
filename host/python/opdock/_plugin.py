"""Finding and loading plugins."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from opdock import _native
from opdock._descriptors import Descriptor, python_name
from opdock._errors import NOT_FOUND, Error, issue_warnings
from opdock._operator import Operator

if TYPE_CHECKING:
    from opdock._native import PluginHandle

ENTRY_POINT_GROUP = "opdock.plugins"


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


class Library:
    """A loaded file. It pickles as the name or absolute path by which it was loaded."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.handle: PluginHandle
        self.handle, path, self.name, self.version, self.doc, operators = _open(source)
        issue_warnings(RuntimeWarning)
        self.path = Path(os.fsdecode(path))
        self.stamp = _stamp(self.path)
        self.descriptors = [Descriptor.from_record(record) for record in operators]

    def descriptor(self, name: str) -> Descriptor:
        _native.check_operator_name(self.handle, name)
        return next(each for each in self.descriptors if each.name == name)

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self.source, self.version, None, self.name)

    def __deepcopy__(self, memo: object) -> Library:
        return self


def _stamp(path: Path) -> tuple[int, ...]:
    """Changes whenever the file does, even if its time of modification is set back."""
    try:
        status = path.stat()
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


# A worker loads a plugin once for all the tasks that it receives, and again after a rebuild.
_reopened: dict[str, Library] = {}


def _reopen(source: str, version: str, modified: object, name: str | None = None) -> Library:
    """Pickles name this function. Those of release 1.0 give `modified` and no `name`."""
    library = _reopened.get(source)
    if library is None or library.stamp != _stamp(library.path):
        library = _reopened[source] = Library(source)
    if name not in (None, library.name):
        raise Error(f"{library.path} is the plugin {library.name}, but the pickle needs {name}")
    if not _is_compatible(library.version, version):
        raise Error(
            f"{library.path} has version {library.version}, but the pickle needs {version} "
            "or a later version that is compatible with it"
        )
    return library


def _is_compatible(found: str, needed: str) -> bool:
    """Whether `found` is no older, and has the same major version or, in 0.x, the same minor."""
    (new, is_early), (old, _) = _release(found), _release(needed)
    if is_early and new == old:
        return found == needed
    fixed = 1 if old[0] else 2
    return new[:fixed] == old[:fixed] and new >= old


def _release(version: str) -> tuple[list[int], bool]:
    """The numbers of a semantic version, and whether it is a pre-release of them."""
    numbers, _, early = version.partition("+")[0].partition("-")
    return [*map(int, numbers.split("."))], bool(early)


def _open(source: str) -> tuple[Any, ...]:
    try:
        return _native.load(os.fsencode(source))
    except Error as error:
        if error.code != NOT_FOUND or os.path.isabs(source):
            raise
        if path := registered_plugins().get(source):
            return _native.load(os.fsencode(path))
        raise Error(f"{error}; nor does an installed package register it", NOT_FOUND) from None


def registered_plugins() -> dict[str, Path]:
    """The entry point `NAME = "NAME.so"` stands for the file so named that its wheel installed."""
    from importlib import metadata  # slow to import, and seldom needed

    return {
        entry.name: Path(file.locate())
        for entry in metadata.entry_points(group=ENTRY_POINT_GROUP)
        for file in (entry.dist and entry.dist.files) or []
        if file.name == entry.value
    }


class Plugin:
    """A plugin's operators, as attributes. `plugin["name"]` finds one too, and iterating gives all.

    An operator called `name`, `version` or `path` hides the property.
    """

    __module__ = "opdock"

    def __init__(self, library: Library) -> None:
        operators = {each.name: Operator(library, each) for each in library.descriptors}
        self.name: str = library.name
        self.version: str = library.version
        self.path = library.path
        vars(self).update({python_name(name): each for name, each in operators.items()})
        self._library = library
        self._operators = operators
        summaries = [
            f"    {each.name}: {(each.doc or '').partition(chr(10))[0]}"
            for each in library.descriptors
        ]
        self.__doc__ = "\n".join([library.doc or library.name, "", "Operators:", *summaries])

    def __getitem__(self, name: str) -> Operator:
        if name not in self._operators:
            _native.check_operator_name(self._library.handle, name)
        return self._operators[name]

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
