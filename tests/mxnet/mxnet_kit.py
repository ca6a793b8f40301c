"""Builds the test libraries with MXNet's own headers, which come from its wheels.

Everything is kept in a folder of the build tree, so only the first run downloads or compiles.
"""

import contextlib
import fcntl
import os
import re
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).resolve().parent
RELEASES = {11: "1.9.1", 10: "1.8.0.post0", 7: "1.7.0.post2"}


@contextlib.contextmanager
def locked(cache):
    """Test files may run at the same time, in different processes."""
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def pip(*arguments):
    words = [sys.executable, "-m", "pip", *map(str, arguments), "--only-binary=:all:"]
    subprocess.run(words, stdout=subprocess.DEVNULL, check=True)


def wheel(cache, version):
    folder = cache / str(version)
    if not any(folder.glob("*.whl")):
        # The headers are the same on every machine, and older releases exist only for this one.
        platform = ["--platform=manylinux2014_x86_64"] if version < 11 else []
        pip("download", f"mxnet=={RELEASES[version]}", "--no-deps", "--dest", folder, *platform)
    return zipfile.ZipFile(next(folder.glob("*.whl")))


def api_source(cache, version):
    """lib_api.cc, which only the wheel of 1.9.1 has. Version 10 lacks the deleting of states."""
    with wheel(cache, 11) as archive:
        text = archive.read("mxnet/src/lib_api.cc").decode()
    newer = r"^(mxnet::ext::CustomStatefulOp\w*::|MX_VOID_RET _opCallDestroyOpState)[^}]*}"
    return text if version == 11 else re.sub(newer, "", text, flags=re.MULTILINE)


def make(target, sources, *options):
    if not target.exists() or any(target.stat().st_mtime < s.stat().st_mtime for s in sources):
        inputs = [source for source in sources if source.suffix != ".h"]
        compiler = os.environ.get("CXX", "c++").split()
        words = [*compiler, "-std=gnu++17", "-fPIC", "-w", *options, *inputs, "-o", target]
        subprocess.run(words, check=True)
    return target


def build(cache, version, names):
    """Gives each library's path by its name. In version 7, the header is all that there is."""
    folder = cache / str(version)
    with wheel(cache, version) as archive:
        archive.extract("mxnet/include/mxnet/lib_api.h", folder)
    options = [f"-I{folder}/mxnet/include"]
    shared = [HERE / "extension.h"]
    if version > 7:
        source = folder / "lib_api.cc"
        if not source.exists():
            source.write_text(api_source(cache, version))
        shared.append(make(folder / "lib_api.o", [source], "-c", *options))
    return {
        name: make(folder / f"lib{name}.so", [HERE / f"{name}.cc", *shared], "-shared", *options)
        for name in names
    }


def build_all(cache):
    """For each version, a future of what build() gives."""
    with locked(cache), wheel(cache, 11), ThreadPoolExecutor() as pool:
        return {
            version: pool.submit(build, cache, version, ["sound", "faulty"][: 1 + (version == 11)])
            for version in RELEASES
        }


def run_in_mxnet(cache, script, *arguments):
    """Runs a script where MXNet 1.9.1 can be imported, which takes a NumPy of its own."""
    packages = cache / "packages"
    with locked(cache), wheel(cache, 11) as archive:
        if not packages.exists():
            pip("install", archive.filename, "numpy<1.24", "--no-compile", "--target", packages)
    words = [sys.executable, *map(str, [script, *arguments])]
    return subprocess.check_output(words, env=os.environ | {"PYTHONPATH": str(packages)}, text=True)
