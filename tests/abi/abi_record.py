"""Reads the layout of the ABI from its headers. Run this file to bring the record up to date."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
HEADERS = {"abi": "abi/opdock/abi.h", "sdk": "sdk/opdock/plugin.h", "host": "host/opdock/host.h"}
RECORD = ROOT / "abi" / "layout.txt"
HEADING = """\
# What abi.h and host.h promise: constants, struct sizes, the offsets and types of fields, and the
# library's functions. Every line must stay true, except that sizes and the minor version may grow
# and reserved fields may be put to use. `tools/dev record-abi` adds what has been appended.
"""

# C++ can name a type, with every typedef resolved.
PROGRAM = r"""
#include <cstddef>
#include <cstdio>
#include <cxxabi.h>
#include <typeinfo>
#include <opdock/host.h>
#define TYPE(x) abi::__cxa_demangle(typeid(x).name(), nullptr, nullptr, nullptr)
#define CONSTANT(name) printf("%s = %lld\n", #name, (long long)(name));
#define DECLARED(name) printf("%s = %s\n", #name, TYPE(name));
#define STRUCT(S) printf("sizeof %s = %zu\n", #S, sizeof(S));
#define FIELD(S, f) printf("%s.%s = at %zu, %s\n", #S, #f, offsetof(S, f), TYPE(decltype(S::f)));
int main() {
"""
DECLARATOR = re.compile(r"\(\*(\w+)\)|(\w+)(?:\[\w+\])?$")


def declared_name(declaration):
    return "".join(DECLARATOR.search(declaration.strip()).groups(""))


def code_of(source):
    return re.sub(r"/\*.*?\*/", "", source.read_text(), flags=re.S)


def statements(source):
    text = code_of(source)
    for name in re.findall(r"#define (OPDOCK_\w+)[ \\\n]+(?:\(?-?\d|INT64)", text):
        yield f"CONSTANT({name})"
    for alias in re.findall(r"typedef (?!struct)([^;]+);", text):
        yield f"DECLARED({declared_name(alias)})"
    for name, body in re.findall(r"struct (\w+) \{(.*?)\}", text, flags=re.S):
        yield f"STRUCT({name})"
        for field in body.split(";")[:-1]:
            yield f"FIELD({name}, {declared_name(field)})"
    for name in re.findall(r"^OPDOCK_API[^(]*?(\w+)\(", text, flags=re.M):
        yield f"DECLARED({name})"


def header(root, part):
    """In the source tree each has a folder of its own; a frozen copy has them side by side."""
    return root / HEADERS[part].removeprefix("" if (root / part).exists() else f"{part}/")


def include_flags(root):
    return [f"-I{header(root, part).parents[1]}" for part in HEADERS]


def parse(text):
    return dict(line.split(" = ") for line in text.splitlines() if not line.startswith("#"))


def measure(root=ROOT):
    lines = [line for part in ("abi", "host") for line in statements(header(root, part))]
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder) / "measure"
        compiler = ["c++", *include_flags(root), "-x", "c++", "-", "-o", program]
        subprocess.run(compiler, input=PROGRAM + "\n".join(lines) + "}", text=True, check=True)
        return parse(subprocess.check_output(program, text=True))


def still_holds(name, recorded, now):
    if now is None:
        return name.endswith(".reserved")
    may_grow = name.startswith("sizeof ") or name == "OPDOCK_ABI_MINOR"
    if may_grow and name != "sizeof OpdockError":
        return int(now) >= int(recorded)
    return now == recorded


def breaks(layout, promised=None):
    """What the record, or an earlier layout, promises and this layout does not keep."""
    return [
        f"{name} was {recorded}, and is now {layout.get(name, 'gone')}"
        for name, recorded in (promised or parse(RECORD.read_text())).items()
        if not still_holds(name, recorded, layout.get(name))
    ]


if __name__ == "__main__":
    measured = measure()
    if broken := breaks(measured):
        sys.exit("The ABI may only be appended to:\n  " + "\n  ".join(broken))
    RECORD.write_text(HEADING + "".join(f"{name} = {fact}\n" for name, fact in measured.items()))
