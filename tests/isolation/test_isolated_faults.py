"""Whatever an isolated plugin does wrong is an error, after which the next call works."""

import contextlib
import math
import os
import signal
import time

import numpy as np
import opdock
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal
from workers import has_ended, process_of

SMALL, LARGE = 5, 100_000  # A small array is copied, and a large one has pages of its own.
BAD_PLUGIN, NO_MEMORY = 6, 3


@pytest.mark.parametrize(
    ("how", "words"),
    [
        ("segv", "its worker died of SIGSEGV in forward"),
        ("abort", "its worker died of SIGABRT in forward"),
        ("recurse", "its worker died of SIGSEGV in forward"),
        ("exit", "its worker exited with status 7 in forward"),
        ("dtype", "the kernel changed the shape, type, count or pointers of the output 'y'"),
    ],
)
def test_a_fault_is_an_error(fragile, how, words):
    echo = fragile.echo.bind(how=how)
    for _ in range(2):
        with pytest.raises(opdock.Error, match=f"^fragile.echo: {words}") as caught:
            echo(-np.ones(3))
        assert caught.value.code == BAD_PLUGIN
        assert_array_equal(echo(np.arange(3.0)), [1, 3, 5])


@pytest.mark.parametrize(
    ("op", "where"), [("echo", "parseAttrs"), ("echo", "inferType"), ("count", "createOpState")]
)
def test_the_error_names_the_hook(fragile, op, where):
    with pytest.raises(
        opdock.Error, match=f"^fragile.{op}: its worker died of SIGSEGV in {where}$"
    ):
        fragile[op](np.ones(1), how="segv", where=where)
    assert fragile.echo(np.ones(1)) == 3


def test_a_crash_in_backward(fragile):
    y, pullback = fragile.echo.vjp(-np.ones(2), how="segv", where="backward")
    with pytest.raises(opdock.Error, match="SIGSEGV in backward"):
        pullback(y)


def test_a_crash_while_a_state_is_destroyed_fails_no_other_call(fragile):
    first = process_of(fragile)
    assert fragile.count(np.ones(1), how="segv", where="destroyOpState") == 1
    assert process_of(fragile) != first


def test_a_plugin_that_closes_its_files_does_not_hang_the_host(fragile):
    worker = process_of(fragile)
    with contextlib.suppress(opdock.Error):  # It fails only if the host had to be woken.
        fragile.echo(-np.ones(1), how="close")
    assert has_ended(worker)
    assert fragile.echo(np.ones(1)) == 3


@pytest.mark.parametrize(
    ("how", "words"), [("segv", "died of SIGSEGV in loading"), ("hang", "loading outlasted")]
)
def test_a_fault_in_a_constructor(fragile_path, monkeypatch, how, words):
    monkeypatch.setenv("FRAGILE_LOAD", how)
    with pytest.raises(opdock.Error, match=f"^cannot load {fragile_path}: .*{words}"):
        opdock.load(fragile_path, isolated=True, timeout=0.3 if how == "hang" else None)


def test_a_timeout_ends_the_worker(fragile_path):
    fragile = opdock.load(fragile_path, isolated=True, timeout=1)
    worker, start = process_of(fragile), time.monotonic()
    with pytest.raises(opdock.Error, match=r"echo: forward outlasted the timeout of 1 s.*SIGKILL"):
        fragile.echo(-np.ones(1), how="hang")
    assert time.monotonic() - start >= 1
    assert has_ended(worker)
    assert fragile.echo(np.ones(1)) == 3


@pytest.mark.parametrize("how", ["scratch", "hog"])
def test_an_exhausted_memory_limit(fragile_path, how):
    fragile = opdock.load(fragile_path, isolated=True, memory_limit=100 << 20)
    worker = process_of(fragile)
    words = r"echo: .*out of memory.* SIG\w+ in forward; its memory limit is 104857600 bytes"
    with pytest.raises(opdock.Error, match=words) as caught:
        fragile.echo(-np.ones(1), how=how)
    assert caught.value.code == NO_MEMORY
    assert process_of(fragile) != worker


def test_the_limit_counts_results_that_the_kernel_sizes_and_no_inputs(fragile_path):
    fragile = opdock.load(fragile_path, isolated=True, memory_limit=2 << 20)
    assert fragile.echo(np.ones(1 << 19)).sum() == 3 << 19
    with pytest.raises(opdock.Error, match=r"asked for a result of \d+ bytes; its memory limit"):
        fragile.nonzero(np.ones((1 << 19, 0)))


@pytest.mark.parametrize("size", [SMALL, LARGE])
def test_inputs_cannot_be_written(fragile, size):
    x = -np.ones(size)
    matrix = scipy.sparse.csr_array(x[None])
    for given in x, matrix, opdock.tensor(matrix):
        with pytest.raises(opdock.Error, match="SIGSEGV"):
            fragile.census(given, how="input")
    assert_array_equal(x, -1)
    assert_array_equal(matrix.indices, np.arange(size))


def test_a_returned_result_cannot_be_written(fragile):
    small = fragile.echo(np.ones(SMALL))
    fragile.echo(-np.ones(SMALL), how="stale")
    large = fragile.echo(np.ones(LARGE))
    with pytest.raises(opdock.Error, match="SIGSEGV"):
        fragile.echo(-np.ones(LARGE), how="stale")
    assert_array_equal(small, 3)
    assert_array_equal(large, 3)


@pytest.mark.parametrize("size", [SMALL, LARGE])
def test_updates_happen_wholly_or_not_at_all(fragile, size):
    x, out = -np.arange(1.0, size + 1), np.zeros(size)
    with pytest.raises(opdock.Error, match="SIGABRT"):
        fragile.twice(x, how="abort")
    with pytest.raises(opdock.Error, match="SIGABRT"):
        fragile.echo(x, how="abort", out=out)
    assert_array_equal([x, out], [-np.arange(1.0, size + 1), np.zeros(size)])
    fragile.twice(x)
    fragile.echo(x, out=out)
    assert_array_equal([x, out], [-2 * np.arange(1.0, size + 1), 2 * x + 1])


def test_an_update_follows_strides(fragile):
    whole = np.arange(120.0).reshape(4, 5, 6)
    expected = whole.copy()
    for cut in (lambda a: a[::-1, 1:4].T), (lambda a: a[::2, :, 1:3]):
        fragile.twice(cut(whole))
        cut(expected)[...] *= 2
    assert_array_equal(whole, expected)


def test_a_new_pattern_is_validated(fragile):
    with pytest.raises(opdock.Error, match="the kernel gave the output 'y' a broken pattern"):
        fragile.nonzero(np.eye(3), how="index")


def test_a_lost_state_says_so_and_never_starts_again(fragile):
    x, counter = np.ones(1), fragile.count.bind()
    assert [counter(x), counter(x)] == [1, 2]
    with pytest.raises(opdock.Error):
        fragile.echo(-x, how="segv")
    for _ in range(2):
        with pytest.raises(opdock.Error, match=r"count: its state was lost .*; bind it again"):
            counter(x)
        assert fragile.count.bind()(x) == 1


def test_a_worker_that_died_while_idle_fails_only_its_states(fragile):
    x, counter = np.ones(1), fragile.count.bind()
    for call in counter, fragile.echo:
        call(x)
        worker = process_of(fragile)
        os.kill(worker, signal.SIGKILL)
        assert has_ended(worker)
        if call is counter:
            with pytest.raises(opdock.Error, match="its state was lost"):
                counter(x)
    assert fragile.echo(x) == 3


def test_the_signal_is_known_even_if_sigchld_is_ignored(python):
    done = python("""
        import signal; signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        opdock.load(PATH, isolated=True).echo(-np.ones(1), how="abort")
    """)
    assert done.stderr.endswith("fragile.echo: its worker died of SIGABRT in forward\n")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"timeout": 1}, "only an isolated plugin can have a timeout"),
        ({"isolated": False, "memory_limit": 1}, "only an isolated plugin"),
        ({"isolated": "no"}, "isolated must be True, False or None"),
        *(({"isolated": True, "timeout": t}, "positive number") for t in (0, -1, math.nan, "1")),
        *(({"isolated": True, "memory_limit": m}, "of bytes") for m in (0.5, True, 1 << 64)),
    ],
)
def test_wrong_options(fragile_path, options, words):
    with pytest.raises(opdock.Error, match=words):
        opdock.load(fragile_path, **options)


WORDY = r"""
#include <opdock/plugin.h>
static char doc[16 << 20];
__attribute__((constructor)) static void fill(void) { memset(doc, 'x', sizeof doc - 1); }
static OpdockStatus nothing(const OpdockCall *call, OpResource *res) { return OPDOCK_OK; }
OPDOCK_OP("op(x: T[n]) ->", .doc = doc, OPDOCK_KERNELS({.forward = nothing}));
OPDOCK_DEFINE_PLUGIN("wordy", "1.0.0", "");
"""


def test_a_descriptor_that_cannot_leave_its_worker_names_the_limit(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with pytest.raises(opdock.Error, match="descriptor takes more than the 16 MiB"):
        opdock.load_inline(WORDY, isolated=True)


def test_a_file_that_is_no_plugin_has_the_same_error(build, script, tmp_path):
    """It runs in a new process, since torch would supply the symbol that one file lacks."""
    (tmp_path / "text.so").write_text("no library")
    fixtures = (build / "tests/host" / f"fixture_{name}.so" for name in ("major", "unresolved"))
    paths = tmp_path / "text.so", tmp_path / "absent.so", tmp_path, *fixtures
    source = """
        import sys, opdock
        for isolated in False, True:
            for path in sys.argv[1:]:
                try:
                    opdock.load(path, isolated=isolated)
                except opdock.Error as error:
                    print(repr((error.code, str(error))))
    """
    errors = script(source, *paths).splitlines()
    assert len(errors) == 2 * len(paths)
    assert errors[: len(paths)] == errors[len(paths) :]


@pytest.mark.parametrize(("words", "variable"), [(["--isolated"], "0"), ([], "1")])
def test_the_command_survives(command, fragile_path, tmp_path, words, variable):
    np.save(tmp_path / "x.npy", [-1.0])
    env = os.environ | {"OPDOCK_ISOLATED": variable}
    call = "run", fragile_path, "echo", tmp_path / "x.npy", *words
    assert "died of SIGSEGV in forward" in command(*call, "how=segv", status=1, env=env).stderr
    command(*call, "-o", tmp_path / "y.npy", env=env)
    assert np.load(tmp_path / "y.npy") == -1
    env |= {"FRAGILE_LOAD": "segv", "OPDOCK_PLUGIN_PATH": str(fragile_path.parent)}
    assert "died of SIGSEGV in loading" in command("list", *words, env=env).stdout


def test_the_variable_is_checked_and_the_checker_ignores_it(command, examples):
    done = command("list", status=1, env=os.environ | {"OPDOCK_ISOLATED": "yes"})
    assert "OPDOCK_ISOLATED is 'yes'; it must be 0 or 1" in done.stderr
    env = os.environ | {"OPDOCK_ISOLATED": "1"}
    command("check", examples / "relu.so", "--case", 1, env=env)
