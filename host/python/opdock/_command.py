"""The `opdock` command and the headers, which the package carries."""

from __future__ import annotations

import os
import selectors
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NoReturn

from opdock import _native
from opdock._core.library import registered_plugins
from opdock._errors import Error
from opdock._plugin import Plugin
from opdock._reference.referee import Referee

_PREFIX = Path(_native.__file__).parent
_COMMAND = _PREFIX / "bin" / "opdock"


def get_include() -> str:
    """The folder to give a compiler for <opdock/plugin.h>."""
    return str(_PREFIX / "include")


def check(
    plugin: Plugin | str | os.PathLike[str],
    *,
    op: str | None = None,
    reference: Callable[..., Any] | None = None,
    samples: Iterable[str] = (),
    seed: int | None = None,
    device: str | None = None,
    against: Plugin | str | os.PathLike[str] | None = None,
    allow: Iterable[str] = (),
    save: str | os.PathLike[str] | None = None,
    timeout: int | None = None,
    fail_fast: bool = False,
) -> str:
    """Runs `opdock check` in another process, so that a plugin that crashes fails only its test.

    Gives the report, or raises it as an `opdock.Error` if the checker finds a fault.

    `reference` is a function that computes what the operator should. It runs in this process, and
    gets the inputs by position, as NumPy or SciPy arrays whose floats are float64, and the
    attributes as keywords. The other keywords are the command's options.
    """
    __tracebackhide__ = True  # pytest then shows the report, and not this function
    options = [("op", op), ("seed", seed), ("device", device), ("against", against)]
    options += [("save", save), ("timeout", timeout)]
    for name, values in ("sample", samples), ("allow", allow):
        options += [(name, each) for each in ([values] if isinstance(values, str) else values)]
    words = [f"--{name}={_word(value)}" for name, value in options if value is not None]
    words += ["--fail-fast"] * fail_fast + ["--", _word(plugin)]
    referee = None if reference is None else Referee(reference)
    status, report = _run_checker(words, referee)
    if referee and (referee.judged or not status):
        report += referee.summary()
    if status:
        message = f"opdock check {_word(plugin)} failed:\n{report}"
        raise Error(message, _native.INVALID if status == 2 else _native.BAD_PLUGIN)
    if referee and not referee.judged:
        raise Error(f"no result of {_word(plugin)} was compared, since {referee.summary()}")
    return report


def _run_checker(words: list[str], referee: Referee | None) -> tuple[int, str]:
    """Gives the exit status and the output. Meanwhile the referee answers the checker's jobs."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    theirs.setblocking(True)
    shared = [theirs.fileno()] if referee else []
    with (
        ours,
        theirs,
        selectors.DefaultSelector() as selector,
        subprocess.Popen(
            [_COMMAND, "check", *(f"--reference-socket={each}" for each in shared), *words],
            bufsize=0,
            env=_environment(),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=shared,
        ) as checker,
    ):
        assert checker.stdout
        selector.register(checker.stdout, selectors.EVENT_READ)
        selector.register(ours, selectors.EVENT_READ)
        output = b""
        try:
            while True:
                if referee and selector.select()[0][0].fileobj is ours:
                    referee.answer(ours)
                elif chunk := checker.stdout.read(1 << 16):
                    output += chunk
                else:
                    return checker.wait(), output.decode(errors="replace")
        finally:
            checker.kill()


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
