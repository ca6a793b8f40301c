"""A plugin's file: finding it, loading it, and finding it again from a pickle or a saved model."""

from __future__ import annotations

import hashlib
import os
import weakref
from pathlib import Path
from typing import Any, NamedTuple

from opdock import _native
from opdock._descriptors import Descriptor
from opdock._errors import Error, issue_warnings

ENTRY_POINT_GROUP = "opdock.plugins"


# These are the flags, the timeout and the memory limit of OpdockLoadOptions. () is the default.
Options = tuple[int, float, int] | tuple[()]


class Library:
    """A loaded file. It pickles as the name or absolute path, and the options, of its load."""

    def __init__(self, source: str, options: Options = ()) -> None:
        loaded = _open(source, options)
        issue_warnings(RuntimeWarning)
        self.source = source
        self.options = options
        self.handle: object = loaded["handle"]
        self.name: str = loaded["name"]
        self.version: str = loaded["version"]
        self.doc: str | None = loaded["doc"]
        self.path = Path(os.fsdecode(loaded["path"]))
        self.stamp = _stamp(self.path)
        self.descriptors = {each["name"]: Descriptor.of(each) for each in loaded["operators"]}
        # A compiler's caches outlive the process, so this tells apart every build of every file.
        self.build = hashlib.sha256(repr((self.path, self.stamp, *options)).encode()).hexdigest()[
            :16
        ]
        _note_load(self)

    def descriptor(self, name: str) -> Descriptor:
        if name not in self.descriptors:
            _native.check_operator_name(self.handle, name)
        return self.descriptors[name]

    def __reduce__(self) -> tuple[Any, ...]:
        return reopen, (self.source, self.version, self.name, *self.options)

    def __deepcopy__(self, memo: object) -> Library:
        return self


class _Loaded(NamedTuple):
    name: str
    version: str
    options: Options
    library: weakref.ref[Library]


_loaded: dict[Path, _Loaded] = {}  # The latest comes last.
live_libraries: weakref.WeakSet[Library] = weakref.WeakSet()
loads = 0


def _note_load(library: Library) -> None:
    global loads
    loads += 1
    _loaded.pop(library.path, None)
    _loaded[library.path] = _Loaded(
        library.name, library.version, library.options, weakref.ref(library)
    )
    live_libraries.add(library)
    _native.flat_forget_names()


def find(name: str, version: str) -> Library:
    """The plugin that a saved model means: the latest that was loaded, or else an installed one."""
    named = [(path, each) for path, each in reversed(_loaded.copy().items()) if each.name == name]
    for path, each in named:
        if _native.version_serves(each.version, version):
            return each.library() or Library(str(path), each.options)
    try:
        if name.endswith(".so"):
            raise Error("no plugin is installed under the name of a file", _native.NOT_FOUND)
        return Library(name)
    except Error as error:
        if error.code != _native.NOT_FOUND:
            raise
        cause = f"the one that is loaded has version {named[0][1].version}" if named else error
        raise Error(
            f"the model needs the plugin {name} {version}, but {cause}; "
            "install that plugin, or call opdock.load() on its file first",
            error.code,
        ) from None


def check_saveable(library: Library, caller: str) -> None:
    """Refuses to save a call whose name would lead to another build of its plugin."""
    if find(library.name, library.version).build != library.build:
        raise Error(
            f"{caller}: a saved model would mean the {library.name} that was loaded later, "
            "and not this one; load this one again",
            _native.UNSUPPORTED,
        )


def _open(source: str, options: Options) -> dict[str, Any]:
    try:
        return _native.load(os.fsencode(source), *options)
    except Error as error:
        if error.code != _native.NOT_FOUND or os.path.isabs(source):
            raise
        if path := registered_plugins().get(source):
            return _native.load(os.fsencode(path), *options)
        raise Error(f"{error}; nor does an installed package register it", error.code) from None


def registered_plugins() -> dict[str, Path]:
    """The entry point `NAME = "NAME.so"` stands for the file so named that its wheel installed."""
    from importlib import metadata  # slow to import, and seldom needed

    return {
        entry.name: Path(file.locate())
        for entry in metadata.entry_points(group=ENTRY_POINT_GROUP)
        for file in (entry.dist and entry.dist.files) or []
        if file.name == entry.value
    }


def _stamp(path: Path) -> tuple[int, ...]:
    """Changes whenever the file does, even if its time of modification is set back."""
    try:
        status = path.stat()
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


# A worker loads a plugin once for all the tasks that it receives, and again after a rebuild.
_reopened: dict[tuple[str, Options], Library] = {}


def reopen(source: str, version: str, name: str | None, *options: Any) -> Library:
    library = _reopened.get((source, options))
    if library is None or library.stamp != _stamp(library.path):
        library = _reopened[source, options] = Library(source, options)
    if name not in (None, library.name):
        raise Error(f"{library.path} is the plugin {library.name}, but the pickle needs {name}")
    if not _native.version_serves(library.version, version):
        raise Error(
            f"{library.path} has version {library.version}, but the pickle needs {version} "
            "or a later version that is compatible with it"
        )
    return library


# Pickles find it in a module that must stay anyway, which leaves this one free to move.
reopen.__module__ = "opdock._plugin"
