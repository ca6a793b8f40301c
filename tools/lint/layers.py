"""Checks that the C, C++ and CUDA sources use only the layers below them, with no cycle.

Usage: layers.py [ROOT_OF_A_CHECKOUT]

A file uses the headers that it includes, and the files that define the symbols that it names.
"""

import graphlib
import itertools
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

# Each part has the parts that it may use, and then its folders, lowest first. "." is its own.
PARTS = {
    "abi": ("", "opdock"),
    "sdk": ("abi", "opdock opdock/cxx template template/python"),
    "host/opdock": ("abi", "."),
    "host/src": (
        "host/opdock",
        "base device instance tensor rule plugin frame services steps call "
        "wire isolate load worker",
    ),
    "host/flat": ("host/opdock", "."),
    "host/crash": ("host/opdock", "."),
    "host/text": ("host/opdock", "."),
    "host/edges": ("host/text", "."),
    "host/ranges": ("host/opdock", "."),
    "host/libtorch": ("host/ranges", "."),
    "host/bridges/onnxruntime": ("host/flat host/ranges", "."),
    "host/bridges/torch": ("host/flat host/libtorch", "."),
    "host/bridges/xla": ("host/flat", "."),
    "host/mxnet": ("sdk", "."),
    "host/python": (
        "host/crash host/edges host/bridges/onnxruntime host/bridges/torch host/bridges/xla",
        "native",
    ),
    "plugins/common": ("sdk", ". pattern products cuda"),
    "plugins/graph": ("plugins/common", "call cpu cuda ops ."),
    "plugins/optim": ("plugins/common", "."),
    "plugins/sparse": ("plugins/common", "view algorithms cuda ops ."),
    "tools": (
        "sdk host/crash host/edges",
        "io samples check/job check/harness check/checks check cli",
    ),
    "tools/bench/gpu": ("", "."),
    "example_ops": ("sdk host/opdock", "."),
}
# The checker opens NVIDIA's driver with the library's own code, and plugin.hpp lies beside the C
# headers that its parts use.
EXCEPTIONS = {
    ("tools/check/job", "host/src/device/cuda_driver.h"),
    ("sdk/opdock", "sdk/opdock/cxx/hooks.hpp"),
}
INCLUDE_PATH = ["abi", "sdk", "host", "host/src", "plugins", "tools"]

INCLUDE = re.compile(r'^\s*#\s*include\s*(["<])(.+?)[">]', re.M)
NOT_CODE = re.compile(r'/\*.*?\*/|//[^\n]*|"(?:\\.|[^"\\\n])*"', re.S)
# clang-format starts only what is at file scope in the first column.
GLOBAL = r"^(?!static|typedef|template|inline|constexpr|[A-Z_]+INLINE)\w"
DEFINITION = re.compile(GLOBAL + r"[^;{}()=#]*?\b(\w+)(?:\([^;{}]*\)\s*\{|(?:\[\w*\])? =)", re.M)
DECLARATION = re.compile(rf"(?:{GLOBAL}|^ +extern\b)[^;{{}}=#]*;", re.M)
VARIABLE = re.compile(r"\b(?!return)\w+ \**(\w+)(?=[;,)]| =)")


class Source(NamedTuple):
    includes: set[str]
    defines: set[str]
    declares: set[str]
    names: set[str]


def folders_of(part: str) -> list[str]:
    """Returns the folders that the top of a part may use, lowest first."""
    below, own = (names.split() for names in PARTS[part])
    lower = [folder for name in below for folder in folders_of(name)]
    return lower + [os.path.normpath(f"{part}/{folder}") for folder in own]


def layer_of(name: str) -> str:
    """Returns a file's folder. The private parts of its headers, in `detail`, count as in it."""
    return os.path.dirname(name).removesuffix("/detail")


def read(root: Path, name: str) -> Source:
    text = (root / name).read_text()
    includes: set[str] = set()
    for quote, header in INCLUDE.findall(text):
        folders = [os.path.dirname(name)] * (quote == '"') + INCLUDE_PATH
        found = [f"{folder}/{header}" for folder in folders if (root / folder / header).is_file()]
        includes.update(map(os.path.normpath, found[:1]))
    code = NOT_CODE.sub("", text)
    declares = re.findall(r"(\w+)\s*[(\[,;]", " ".join(DECLARATION.findall(code)))
    rest = DECLARATION.sub("", code)
    names = set(re.findall(r"(?<![.\w])(?<!->)\w+", rest)).difference(VARIABLE.findall(rest))
    return Source(includes, set(DEFINITION.findall(code)), set(declares), names)


def uses_of(name: str, sources: dict[str, Source]) -> Iterator[tuple[str, str]]:
    """Yields each file that a file uses, and how."""
    source = sources[name]
    yield from ((header, "includes") for header in sorted(source.includes))
    seen = [name]
    for file in seen:
        seen += sorted(sources[file].includes.intersection(sources).difference(seen))
    symbols = source.names & {symbol for file in seen for symbol in sources[file].declares}
    binary = "/".join(name.split("/")[: 2 if name.startswith("host/") else 1]) + "/"
    nearby = [file for file in sources if file.startswith(binary)]
    for symbol in sorted(symbols - source.defines):
        owners = [file for file in nearby if symbol in sources[file].defines]
        if len(owners) == 1:  # several plugins may each define the same name
            yield owners[0], f"uses {symbol} of"


def module_of(name: str) -> str:
    """Makes one module of x.c and x.h. A C++ header has no source file, and so stands alone."""
    return name if name.endswith(".hpp") else os.path.splitext(name)[0]


def violations(root: Path) -> Iterator[str]:
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    listing += ["*.[ch]", "*.cc", "*.hpp", "*.cu", "*.cuh", ":!tests"]
    files = subprocess.check_output(listing, cwd=root, text=True).split("\0")
    sources = {name: read(root, name) for name in sorted(files) if (root / name).is_file()}
    allowed: dict[str, list[str]] = {}
    for folders in map(folders_of, PARTS):
        allowed = {folder: folders[: i + 1] for i, folder in enumerate(folders)} | allowed
    modules: dict[str, dict[str, str]] = {}
    for name in sources:
        folder, module = layer_of(name), module_of(name)
        if folder not in allowed:
            yield f"{name} is in no layer; add its folder to PARTS in tools/lint/layers.py"
            continue
        for used, how in uses_of(name, sources):
            if layer_of(used) not in allowed[folder] and (folder, used) not in EXCEPTIONS:
                yield f"{name} {how} {used}, which is not in a layer below it"
            elif (other := module_of(used)) != module:
                modules.setdefault(module, {}).setdefault(other, f"{name} {how} {used}")
    while True:
        try:
            graphlib.TopologicalSorter(modules).prepare()
            return
        except graphlib.CycleError as error:
            edges = list(itertools.pairwise(reversed(error.args[1])))
            yield "a cycle: " + "; ".join(modules[user].pop(used) for user, used in edges)


if __name__ == "__main__":
    checkout = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).resolve().parents[2]
    sys.exit("\n".join(violations(checkout)) or None)
