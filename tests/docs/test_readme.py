"""The README, followed in a copy of the tree, and the package that it installs.

This needs a package index, and runs when torch is there, as under `tools/dev test --all`.
"""

import importlib.util
import json
import os
import platform
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest
from build_systems import check_cmake, check_pkg_config, config, exports
from pages import ROOT, blocks, promised_output

(OPERATOR,) = blocks("README.md", "c")
COMPILE, INSTALL, NEW_PLUGIN = blocks("README.md", "sh")
WITH_FRAMEWORKS, WITH_SCIPY = blocks("README.md", "python")
VENV = "opdock/.venv"

HAS_TOOLS = all(map(importlib.util.find_spec, ["torch", "uv"]))
pytestmark = [
    pytest.mark.skipif(not HAS_TOOLS, reason="torch or uv is not installed"),
    pytest.mark.xdist_group("wheel"),
]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("a home")
    litter = shutil.ignore_patterns(".*", "build", "build-*", "__pycache__")
    shutil.copytree(ROOT, home / "opdock", ignore=litter)
    return home


@pytest.fixture(scope="module")
def run(home, manylinux_wheel):
    """Runs a command with the README's environment active, having first made it as it says."""
    unwanted = "PYTHONPATH", "PYTHONDONTWRITEBYTECODE"  # The second would slow every command.
    environment = {name: value for name, value in os.environ.items() if name not in unwanted}

    def run(*words, cwd=home, **more):
        done = subprocess.run(
            words, cwd=cwd, env=environment | more, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    # tools/dev has installed the system's packages. The build is the quickest, since only the
    # packaging is under test.
    (home / "quick.ini").write_text(
        "[built-in options]\noptimization = '0'\n"
        "[project options]\ncuda = 'disabled'\nmxnet = 'disabled'\n"
    )
    quick = {"PIP_COMPILE": "false"}
    quick["PIP_CONFIG_SETTINGS"] = f"setup-args=--native-file={home}/quick.ini"
    # The wheel's own build has done what pip would do with the clone.
    what = shlex.quote(str(manylinux_wheel or "."))
    commands = INSTALL.replace("pip install . ", f"pip install {what} ")
    run("sh", "-ec", "sudo() { :; }\n" + commands, cwd=home / "opdock", **quick)
    environment["VIRTUAL_ENV"] = str(home / VENV)
    environment["PATH"] = f"{home / VENV}/bin:{os.environ['PATH']}"
    return run


@pytest.fixture(scope="module")
def checked(run):
    """What making the plugin printed."""
    return run("sh", "-ec", NEW_PLUGIN)


def test_its_plugin_passes_the_checker_and_runs(checked, home):
    assert "0 faults, 0 warnings" in checked
    assert np.load(home / "demo/y.npy").tolist() == [2, 8, 18]


def test_its_first_operator_runs_in_every_framework(build, tmp_path, script, monkeypatch):
    """The frameworks are too large to install twice, so this one uses the build."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(build / "tools"), prepend=":")
    (tmp_path / "demo.c").write_text(OPERATOR)
    assert "0 faults, 0 warnings" in subprocess.check_output(["sh", "-ec", COMPILE], text=True)
    assert script(WITH_FRAMEWORKS) == promised_output(WITH_FRAMEWORKS)


def test_its_sparse_product_prints_what_it_says(run):
    assert run("python", "-c", WITH_SCIPY) == promised_output(WITH_SCIPY)


def test_the_wheel_serves_every_python_and_has_its_plugins(run, home):
    (packages,) = home.glob(f"{VENV}/lib/*/site-packages")
    (metadata,) = packages.glob("opdock-*/WHEEL")
    assert "Tag: cp310-abi3-" in metadata.read_text()
    assert (packages / "opdock/py.typed").exists()
    path = run("python", "-c", "import opdock; print(opdock.load('sparse', isolated=True).path)")
    assert path.startswith(str(packages))
    bridge = run("opdock", "config", "--bridge", "torch").strip()
    assert f"libopdock.so.1 => {packages}" in run("ldd", bridge)
    source = "import opdock._native as native; print(end=native.bridge_folder())"
    assert os.path.samefile(run("python", "-c", source) + "/torch.so", bridge)


def test_a_plugin_compiles_against_the_installed_headers(run, home):
    shutil.copy(ROOT / "example_ops" / "relu.c", home)
    include = run("python", "-c", "import opdock; print(end=opdock.get_include())")
    assert run("opdock", "config", "--cflags").startswith("-I" + include.replace(" ", "\\ "))
    run("cc", "-shared", "-fPIC", "-I", include, "relu.c", "-o", "relu.so")
    assert "max(x, 0)" in run("opdock", "inspect", "relu.so")


def test_a_program_links_against_the_installed_library(run, home):
    flags = shlex.split(run("opdock", "config", "--cflags", "--libs"))
    run("cc", ROOT / "example_ops" / "embed.c", *flags, "-o", "embed")
    assert str(home / VENV) in run("ldd", "embed")


def test_cmake_finds_the_wheel(run, tmp_path):
    check_cmake(run, tmp_path, f"-Dopdock_DIR={config(run, '--cmakedir')}")


def test_pkg_config_finds_the_wheel(run, tmp_path):
    check_pkg_config(run, tmp_path)


def test_the_wheel_compiles_inline(run, home):
    source = "import opdock, sys; print(opdock.load_inline(sys.argv[1]).relu([-1.0, 2.0]))"
    relu = (ROOT / "example_ops" / "relu.c").read_text()
    assert run("python", "-c", source, relu, XDG_CACHE_HOME=str(home / "cache")) == "[0. 2.]\n"


# ---- Every kind of project. Each name is a keyword or a library somewhere. -----------------------

# Only the build files are under test. The README's own project is built as a user would build it.
UNOPTIMISED = {
    **dict.fromkeys(["CFLAGS", "CXXFLAGS"], "-O0"),
    **dict.fromkeys(["CMAKE_BUILD_TYPE", "SKBUILD_CMAKE_BUILD_TYPE"], "Debug"),
    **dict.fromkeys(["CARGO_PROFILE_DEV_OPT_LEVEL", "CARGO_PROFILE_RELEASE_OPT_LEVEL"], "0"),
}


USES_EXP = """#ifndef USES_EXP
#define USES_EXP
#include <math.h>
__attribute__((constructor)) static void use_exp(void) { volatile double x = 1; x = exp(x); }
#endif
"""


def check_installed(run, name):
    plugin = json.loads(run("opdock", "inspect", name, "--json"))
    assert plugin["name"] == name
    assert exports(run, plugin["path"]) == ["opdock_plugin"]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("m", "--build cmake"),
        ("class", "--lang cpp"),
        ("OFF", "--lang cpp --build cmake"),
        ("match", "--lang rust"),
    ],
)
def test_a_new_project_does_what_its_readme_says(run, home, name, options):
    run("opdock", "new", name, *options.split())
    np.save(home / name / "x.npy", [1.0, -3.0])
    (commands,) = blocks(home / name / "README.md", "sh")
    assert "0 faults, 0 warnings" in run("sh", "-ec", commands, cwd=home / name, **UNOPTIMISED)
    assert np.load(home / name / "y.npy").tolist() == [2, 18]
    check_installed(run, name)


def test_each_new_wheel_passes_auditwheel_and_its_tests_and_registers_its_plugin(run, home):
    projects = {
        "int": "",
        "true": "--build cmake",
        "lambda": "--lang cpp",
        "namespace_": "--lang cpp --build cmake",
        "fn": "--lang rust",
    }
    for name, options in projects.items():
        run("opdock", "new", "--python", name, *options.split())
    # Since glibc 2.29, exp() has a version that older ones lack.
    for source in (path for name in projects for path in home.glob(f"{name}/{name}.c*")):
        source.write_text(USES_EXP + source.read_text())
    uv = sys.executable, "-m", "uv"
    for name in projects:
        run(*uv, "build", "--wheel", f"--python={VENV}", "-o", "dist", name, **UNOPTIMISED)
    run(*uv, "pip", "install", f"--python={VENV}", "pytest", "auditwheel", "patchelf")
    for wheel in home.glob("dist/*-py3-none-linux_*.whl"):
        # Rust's library needs the system's own glibc, unless it is linked as the manual says.
        oldest = [] if "_fn_" in wheel.name else [f"--plat=manylinux_2_28_{platform.machine()}"]
        run("auditwheel", "repair", *oldest, wheel)
    run(*uv, "pip", "install", f"--python={VENV}", *home.glob("wheelhouse/*.whl"))
    folders = [f"./{name}" for name in projects]
    assert "10 passed" in run("pytest", "-q", "--import-mode=importlib", *folders)
    for name in projects:
        check_installed(run, name)
