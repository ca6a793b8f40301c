"""Loaded code survives whatever happens to its files, and loads from any path."""

import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PRELUDE = """
import gc, os, shutil, subprocess, sys, opdock
plugin, built = sys.argv[1:]
folder = os.path.dirname(plugin)
def cp(name, to=plugin):
    subprocess.run(["cp", f"{built}/{name}", to], check=True)
def load():
    return opdock.load(plugin).count
"""
PATHS = ["mine/my.so", "$LIB/my.so", "a:${ORIGIN}/my.so", "mine/$PLATFORM.so", "$ORIGIN/$LIB.so"]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    links = ["-DLINKS", f"-L{folder}", "-Wl,-rpath,$ORIGIN:$ORIGIN/../lib"]
    for name, flags in {
        "libone.so": ["-DHELPER=1"],
        "libtwo.so": ["-DHELPER=2"],
        "v1.so": ["-DVERSION=1"],
        "v2.so": ["-DVERSION=2"],
        "openmp.so": ["-DVERSION=1", "-fopenmp"],
        "links1.so": ["-DVERSION=1", *links, "-lone"],
        "links2.so": ["-DVERSION=2", *links, "-ltwo"],
        "opens1.so": ["-DVERSION=1", '-DOPENS="libone.so"'],
        "opens2.so": ["-DVERSION=2", '-DOPENS="libtwo.so"'],
    }.items():
        source = [f"-I{ROOT}/abi", f"-I{ROOT}/sdk", ROOT / "tests/host/neighbour.c"]
        compiler = ["cc", "-g", "-shared", "-fPIC", *source, *flags, "-o", folder / name]
        subprocess.run(compiler, check=True)
    return folder


@pytest.fixture
def run(built, tmp_path):
    def run_source(source, path=PATHS[0], under=()):
        (tmp_path / path).parent.mkdir(exist_ok=True)
        program = [sys.executable, "-c", PRELUDE + textwrap.dedent(source), tmp_path / path, built]
        done = subprocess.run([*under, *program], capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run_source


@pytest.mark.parametrize("path", PATHS)
def test_old_handles_keep_their_code_and_the_next_load_gets_the_new(run, path):
    source = """
        cp("v1.so")
        first = load()
        assert first() == 101
        cp("v1.so")
        assert (first(), load()()) == (102, 103)  # the same bytes are the same library
        cp("v2.so")
        second = load()
        assert (first(), second(), load()()) == (104, 201, 202)
        os.truncate(plugin, 0)
        assert (first(), second()) == (105, 203)
        cp("v1.so")
        assert load()() == 106
        del first
        gc.collect()
        assert (load()(), second()) == (101, 204)
        assert os.listdir(folder) == [os.path.basename(plugin)]
    """
    run(source, path)


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("kind", ["links", "opens"])
def test_origin_is_the_plugins_folder_in_every_version(run, path, kind):
    source = f"""
        cp("libone.so", folder), cp("libtwo.so", folder), cp("{kind}1.so")
        first = load()
        cp("{kind}2.so")
        second = load()
        assert (first(), second()) == (111, 221)
        assert len(os.listdir(folder)) == 3
    """
    run(source, path)


def test_the_libraries_that_come_with_a_plugin_can_be_overwritten_too(run):
    source = """
        os.mkdir(f"{folder}/../lib")
        one, two = f"{folder}/libone.so", f"{folder}/../lib/libtwo.so"
        cp("libone.so", one), cp("libtwo.so", two), cp("links1.so")
        first = load()
        cp("links2.so")
        second = load()
        cp("libtwo.so", one), os.truncate(two, 0)
        assert (first(), second()) == (111, 221)
        del first
        gc.collect()
        cp("links1.so")
        assert load()() == 121
    """
    run(source)


def test_a_deleted_plugin_is_not_taken_for_the_file_that_follows_it(run):
    """File systems reuse a free inode's number at once, and the loader goes by that number."""
    source = """
        import ctypes
        cp("v1.so")
        first = load()
        os.remove(plugin)
        cp("libtwo.so", folder)
        assert (ctypes.CDLL(f"{folder}/libtwo.so").helper(), first()) == (2, 101)
    """
    run(source)


@pytest.mark.parametrize("path", PATHS[:2])
def test_reloading_leaves_no_descriptor_or_mapping(run, path):
    source = """
        def held():
            gc.collect()
            with open("/proc/self/maps") as maps:
                return len(os.listdir("/proc/self/fd")), sum(
                    folder in line or "opdock-plugin" in line for line in maps)

        before = held()
        for _ in range(20):
            cp("v1.so")
            first = load()
            cp("v2.so")
            assert (load()(), first()) == (201, 101) and held() != before
            del first
            assert held() == before
    """
    run(source, path)


def test_the_threads_of_openmp_outlive_the_plugin_that_brought_it(run):
    source = """
        import time
        os.environ["OMP_WAIT_POLICY"] = "active"  # so that they are running when it unloads
        cp("openmp.so")
        for _ in range(3):
            assert load()() == 121
            gc.collect()
            time.sleep(0.05)
    """
    run(source)


def test_a_shipped_plugin_survives_an_upgrade_during_calls(run, build):
    source = f"""
        import threading, numpy as np
        shutil.copyfile("{build}/host/opdock/plugins/sparse.so", plugin)
        dot, x, results = opdock.load(plugin).dot, np.ones((200, 200)), []
        caller = threading.Thread(target=lambda: results.extend(dot(x, x).min() for _ in range(50)))
        caller.start()
        while caller.is_alive():
            cp("v1.so")
        assert results == [200] * 50 and load()() == 101
    """
    run(source)


@pytest.mark.skipif(not shutil.which("gdb"), reason="gdb is not installed")
@pytest.mark.parametrize("path", PATHS[:2])
@pytest.mark.parametrize("kind", ["v", "links"])
def test_gdb_stops_in_every_version(run, path, kind):
    source = f"""
        cp("libone.so", folder), cp("libtwo.so", folder), cp("{kind}1.so")
        first = load()
        first()
        cp("{kind}2.so")
        load()()
    """
    steps = ["set breakpoint pending on", "break count_calls", "run", *["p count", "continue"] * 2]
    gdb = ["gdb", "-batch", "-nx", "-iex=set debuginfod enabled off"]
    log = run(source, path, under=[*gdb, *(f"-ex={step}" for step in steps), "--args"])
    assert len(re.findall(r"count_calls \(call=.*neighbour\.c:\d+", log)) == 2, log
    assert "exited normally" in log
