"""Uses each part of an installed wheel once. The argument is the version of glibc to expect."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import opdock

PACKAGE = Path(opdock.__file__).parent
MATRIX = np.array([[1.0, 0, -4], [0, 2, 0]])


def run(*words: str) -> str:
    return subprocess.check_output(words, text=True)


def try_libraries() -> None:
    """Every library loads, and looks for others only inside the wheel."""
    libraries = [*PACKAGE.rglob("*.so*"), *PACKAGE.parent.glob("opdock.libs/*")]
    assert {"mxnet", "onnxruntime", "torch", "xla"} < {each.stem for each in libraries}
    # The bridge to torch says on standard error that torch is absent.
    source = "import ctypes, sys; [ctypes.CDLL(each) for each in sys.argv[1:]]"
    loaded = subprocess.run([sys.executable, "-c", source, *libraries], capture_output=True)
    assert loaded.returncode == 0, loaded.stderr
    for file in [*libraries, PACKAGE / "bin/opdock", PACKAGE / "lib/opdock/opdock-worker"]:
        for folder in run("patchelf", "--print-rpath", str(file)).strip().split(":"):
            assert not folder or folder.startswith("$ORIGIN"), f"{file} searches {folder}"


def try_plugins() -> None:
    matrix = opdock.load("sparse").cast_storage(MATRIX, stype="csr")
    for isolated in False, True:
        product = opdock.load("sparse", isolated=isolated).dot(matrix, np.ones(3))
        assert product.tolist() == MATRIX.sum(1).tolist()
    listed = json.loads(run("opdock", "list", "--json"))
    assert all(name in str(listed) for name in ("graph", "optim", "sparse"))


def try_files() -> None:
    np.save("a.npy", MATRIX)
    for packed in "a.npz", "a.mtx.gz", "a.mtx.bz2", "a.tar.gz":
        run("opdock", "run", "sparse", "transpose", "a.npy", "-o", packed)
        run("opdock", "run", "sparse", "transpose", packed, "-o", "b.npy")
        assert np.array_equal(np.load("b.npy"), MATRIX)


def try_a_new_plugin() -> None:
    run("opdock", "new", "demo")
    flags = shlex.split(run("opdock", "config", "--cflags"))
    run("cc", "-shared", "-fPIC", *flags, "demo/demo.c", "-o", "demo.so")
    assert "0 faults, 0 warnings" in opdock.check("./demo.so")
    assert np.array_equal(opdock.load("./demo.so").square(MATRIX), MATRIX**2)


if __name__ == "__main__":
    assert os.confstr("CS_GNU_LIBC_VERSION") == f"glibc {sys.argv[1]}"
    try_libraries()
    try_plugins()
    try_files()
    try_a_new_plugin()
