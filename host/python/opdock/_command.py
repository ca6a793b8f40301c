"""The `opdock` command and the headers, which the package carries."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import NoReturn

from opdock import _native
from opdock._core.library import registered_plugins
from opdock._errors import Error
from opdock._plugin import Plugin

_PREFIX = Path(_native.__file__).parent
_COMMAND = _PREFIX / "bin" / "opdock"


def get_include() -> str:
    """The folder to give a compiler for <opdock/plugin.h>."""
    return str(_PREFIX / "include")


def check(
    plugin: Plugin | str | os.PathLike[str],
    *,
    op: str | None = None,
    samples: Iterable[str] = (),
    seed: int | None = None,
    device: str | None = None,
    against: Plugin | str | os.PathLike[str] | None = None,
) -> str:
    """Runs `opdock check` in another process, so that a plugin that crashes fails only its test.

    Gives the report, or raises it as an `opdock.Error` if the checker finds a fault.
    """
    __tracebackhide__ = True  # pytest then shows the report, and not this function
    options = [("op", op), ("seed", seed), ("device", device), ("against", against)]
    options += [("sample", each) for each in ([samples] if isinstance(samples, str) else samples)]
    words = [f"--{name}={_word(value)}" for name, value in options if value is not None]
    done = subprocess.run(
        [_COMMAND, "check", *words, "--", _word(plugin)],
        env=_environment(),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        check=False,
    )
    if done.returncode:
        message = f"opdock check {_word(plugin)} failed:\n{done.stdout}"
        raise Error(message, _native.INVALID if done.returncode == 2 else _native.BAD_PLUGIN)
    return done.stdout


def main() -> NoReturn:
    """Becomes the command."""
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and that would be inherited
    os.execve(_COMMAND, ["opdock", *sys.argv[1:]], _environment())


def _word(value: object) -> str:
    if isinstance(value, Plugin):
        return str(value._library.path)
    return os.path.abspath(value) if isinstance(value, os.PathLike) else str(value)


def _environment() -> dict[str, str]:
    """Lets the command find by name the plugins that installed packages register."""
    folders = [os.environ.get("OPDOCK_PLUGIN_PATH", "")]
    folders += [str(path.parent) for path in registered_plugins().values()]
    return {**os.environ, "OPDOCK_PLUGIN_PATH": ":".join(dict.fromkeys(filter(None, folders)))}
