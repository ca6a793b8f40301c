"""What a user does first: from an installed tree that has been moved, and from the build tree."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

EXAMPLES = Path(__file__).resolve().parents[3] / "example_ops"


@pytest.fixture(scope="module")
def installed(build, tmp_path_factory):
    """The folder of the installed command."""
    root = tmp_path_factory.mktemp("installed")
    subprocess.run(
        ["meson", "install", "-C", build, "--no-rebuild", "--quiet", "--destdir", root / "staged"],
        check=True,
    )
    (staged,) = (root / "staged").glob("**/bin/opdock")
    return staged.parents[1].rename(root / "moved") / "bin"


@pytest.fixture
def shell(tmp_path):
    def run(folder, line):
        env = {"PATH": f"{folder}:{os.environ['PATH']}"}
        done = subprocess.run(
            line, shell=True, cwd=tmp_path, env=env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout + done.stderr

    return run


@pytest.fixture(params=["installed", "build"])
def folder(request, installed, build):
    return installed if request.param == "installed" else build / "tools"


def test_a_plugin_built_with_one_line_runs(shell, folder, tmp_path):
    shutil.copy(EXAMPLES / "relu.c", tmp_path / "my.c")
    np.save(tmp_path / "x.npy", [-1.0, 2.0])
    (tmp_path / "features.h").write_text("#error this must not hide the C library's header\n")
    shell(folder, "cc -shared -fPIC $(opdock config --cflags) my.c -o my.so")
    shell(folder, "opdock run my.so relu x.npy -o y.npy")
    assert np.load(tmp_path / "y.npy").tolist() == [0, 2]


def test_a_program_built_with_one_line_embeds_the_host(shell, folder, tmp_path):
    (tmp_path / "my.c").write_text(
        "#include <stdio.h>\n#include <opdock/host.h>\nint main(void) { puts(opdock_version()); }"
    )
    version = shell(folder, "cc my.c $(opdock config --cflags --libs) -o my && ./my")
    assert shell(folder, "opdock --version").startswith(f"opdock {version.strip()} ")


def test_a_new_project_builds_and_passes_the_checker(shell, installed, tmp_path):
    shell(installed, "opdock new demo && cd demo && meson setup build && meson test -C build")
    assert "0 faults, 0 warnings" in (tmp_path / "demo/build/meson-logs/testlog.txt").read_text()
    np.save(tmp_path / "x.npy", [-3.0, 2.0])
    shell(installed, "opdock run demo/build/demo.so square x.npy alpha=2 -o y.npy")
    assert np.load(tmp_path / "y.npy").tolist() == [18, 8]


def test_a_moved_tree_refers_only_to_itself(shell, installed):
    paths = re.findall(r"/\S+", shell(installed, "opdock config --cflags --libs --plugindir"))
    assert len(paths) == 4
    assert all(Path(path).is_relative_to(installed.parent) for path in paths)
    assert f"{paths[-1]}/sparse.so" in shell(installed, "opdock list")


def test_the_bridge_finds_the_library_of_its_own_tree(shell, folder):
    libraries = shell(folder, 'ldd "$(opdock config --bridge torch)"')
    found = re.search(r"libopdock\.so\.1 => (/\S+)", libraries)
    assert Path(found[1]).resolve().is_relative_to(folder.parent)


def check_dot(shell, installed, tmp_path, path, transposed):
    a = sp.csr_array(scipy.io.mmread(path), dtype=np.float64)
    a = a.T if transposed else a
    x = np.random.default_rng(0).normal(size=(a.shape[1], 19))
    np.save(tmp_path / "x.npy", x)
    flag = str(transposed).lower()
    log = shell(installed, f"opdock run sparse dot {path} x.npy transpose_a={flag} -o y.npy -v")
    has_avx2 = " avx2 " in Path("/proc/cpuinfo").read_text()
    assert re.search(r'kernel ".+" \(native\) on cpu, ' + ("avx" if has_avx2 else "baseline"), log)
    assert np.all(abs(np.load(tmp_path / "y.npy") - a @ x) <= 1e-13 * (abs(a) @ abs(x)))


@pytest.mark.parametrize("transposed", [False, True])
def test_dot_matches_scipy(shell, installed, tmp_path, transposed):
    scipy.io.mmwrite(tmp_path / "a.mtx", sp.random(90, 70, density=0.1, random_state=0))
    check_dot(shell, installed, tmp_path, tmp_path / "a.mtx", transposed)


@pytest.mark.parametrize("transposed", [False, True])
def test_dot_matches_scipy_on_real_matrices(shell, installed, tmp_path, data, transposed):
    for path in [data / "graphs/cora/features.mtx", *sorted(data.glob("suitesparse/*.mtx"))]:
        if scipy.io.mminfo(path)[4] != "complex":
            check_dot(shell, installed, tmp_path, path, transposed)
