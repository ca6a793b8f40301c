import json
import os
import re
import subprocess

import pytest
from abi_headers import compile_with, edited_headers, newer, older
from abi_record import ROOT, measure


@pytest.fixture(scope="session")
def layout():
    return measure()


@pytest.fixture(scope="session")
def exports(build):
    """The version of each symbol that the library defines."""
    symbols = ["nm", "-D", "--defined-only", "--format=just-symbols", build / "host/libopdock.so"]
    names = subprocess.check_output(symbols, text=True).split()
    return dict(name.partition("@@")[::2] for name in names if not name.startswith("OPDOCK_"))


@pytest.fixture(scope="session")
def headers(tmp_path_factory):
    return {
        "older": edited_headers(tmp_path_factory.mktemp("older"), older),
        "today": ROOT,
        "newer": edited_headers(tmp_path_factory.mktemp("newer"), newer),
    }


@pytest.fixture(scope="session")
def hosts(headers, build):
    """Environments in which today's command runs on today's library, or on a newer one."""
    commands = json.loads((build / "compile_commands.json").read_text())
    entries = [entry for entry in commands if entry["output"].startswith("host/libopdock")]
    macros = re.findall(r"(?<=')-D[^']*|(?<= )-D\S+", entries[0]["command"])
    files = [build / entry["file"] for entry in entries]
    library = ["-shared", "-fPIC", "-lm", "-o", headers["newer"] / "libopdock.so.1"]
    versions = f"-Wl,--version-script={ROOT}/host/exports.map"
    sources = [f"-I{ROOT}/host/src", *files]
    compile_with("cc", *macros, *sources, *library, versions, headers=headers["newer"])
    return {"today": None, "newer": {**os.environ, "LD_LIBRARY_PATH": str(headers["newer"])}}
