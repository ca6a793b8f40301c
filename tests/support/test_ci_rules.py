"""A skip that is not listed fails CI, and so does a test that hangs."""

import configparser
import json
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent
LIMITS = HERE.parent / "limits.ini"


def run(*words):
    return subprocess.run(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def check_skips(report):
    return run(sys.executable, HERE / "check_skips.py", report)


def run_pytest(folder, file, source, *options):
    """Runs one file as `tools/dev test` would, and leaves the report in folder/report.xml."""
    (folder / file).parent.mkdir(parents=True, exist_ok=True)
    (folder / file).write_text(f"import ctypes, signal, pytest\n{source}\n")
    words = ["-c", LIMITS, "--rootdir", folder, "--confcutdir", folder, "-n1", "--dist=loadgroup"]
    report = f"--junitxml={folder}/report.xml"
    return run(sys.executable, "-m", "pytest", *words, report, *options, folder)


@pytest.mark.parametrize(
    ("file", "source", "complaint"),
    [
        ("cuda/device/test_x.py", "def test(): pytest.skip('this needs a GPU')", None),
        ("cuda/device/test_x.py", "def test(): pytest.skip('pip failed')", "test: pip failed"),
        ("host/test_x.py", "def test(): pytest.skip('this needs a GPU')", "host.test_x.test: this"),
        ("host/test_x.py", "pytest.importorskip('absent')", "x: could not import 'absent'"),
        ("host/test_x.py", "def test(): pytest.xfail('it is broken')", "test: it is broken"),
    ],
)
def test_only_a_listed_skip_of_pytest_passes(tmp_path, file, source, complaint):
    run_pytest(tmp_path, file, source)
    done = check_skips(tmp_path / "report.xml")
    assert done.returncode == bool(complaint), done.stdout
    assert complaint in done.stdout if complaint else not done.stdout


def test_a_run_that_left_no_report_fails(tmp_path):
    assert check_skips(tmp_path / "report.xml").returncode == 1
    assert check_skips(tmp_path).returncode == 1


# With the interpreter's lock held, this locks a mutex twice. No signal ends that wait.
DEADLOCK = "m = (ctypes.c_long * 8)(); [ctypes.pythonapi.pthread_mutex_lock(m) for _ in 'ab']"


@pytest.mark.parametrize(
    ("hang", "limit", "message"),
    [("signal.pause()", "timeout", "Failed: Timeout"), (DEADLOCK, "faulthandler_timeout", "crash")],
    ids=["in Python", "in C"],
)
def test_a_python_test_that_hangs_fails(tmp_path, hang, limit, message):
    settings = configparser.ConfigParser()
    settings.read(LIMITS)
    assert settings["pytest"].getint(limit) > 0
    done = run_pytest(tmp_path, "test_x.py", f"def test_hang(): {hang}", "-o", f"{limit}=1")
    assert done.returncode == 1, done.stdout
    assert message in done.stdout
    assert "test_hang" in done.stdout


PROJECT = """
project('rules', 'c')
program = executable('program', 'program.c', dependencies: dependency('cmocka'))
test('crowd', program, args: 'listed')
test('skips', program, args: 'unlisted')
test('exits', program, args: 'exit')
test('hangs', program, args: 'hang', timeout: 1)
"""
PROGRAM = """
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <unistd.h>
#include <cmocka.h>

static void skips(void **state) { skip(); }

int main(int count, char **words) {
    const char *listed = "a_child_computes_whatever_its_parent_was_doing";
    const struct CMUnitTest tests[] = {{*words[1] == 'l' ? listed : words[1], skips}};
    return *words[1] == 'h'   ? pause()
           : *words[1] == 'e' ? 77
                              : cmocka_run_group_tests(tests, NULL, NULL);
}
"""


@pytest.fixture(scope="module")
def meson_build(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rules")
    (folder / "meson.build").write_text(PROJECT)
    (folder / "program.c").write_text(PROGRAM)
    subprocess.run(["meson", "setup", "build-asan"], cwd=folder, check=True)
    return folder / "build-asan"


@pytest.mark.parametrize(
    ("name", "complaint"),
    [("crowd", None), ("skips", "skips: unlisted"), ("exits", "exits: the whole program")],
)
def test_only_a_listed_skip_of_a_c_test_passes(meson_build, name, complaint):
    assert run("meson", "test", "-C", meson_build, name).returncode == 0
    done = check_skips(meson_build)
    assert done.returncode == bool(complaint), done.stdout
    assert complaint in done.stdout if complaint else not done.stdout


def test_a_c_test_that_hangs_fails(meson_build, build):
    done = run("meson", "test", "-C", meson_build, "hangs")
    assert done.returncode != 0
    assert "TIMEOUT" in done.stdout
    ours = json.loads((build / "meson-info" / "intro-tests.json").read_text())
    assert min(test["timeout"] for test in ours) > 0
