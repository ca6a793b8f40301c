"""The layer check passes on a copy of the library, and fails on each fault planted in it."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture
def copy(tmp_path):
    for folder in ["abi", "sdk", "host/opdock", "host/src"]:
        shutil.copytree(ROOT / folder, tmp_path / folder)
    subprocess.run(["git", "init", "--quiet", tmp_path], check=True)
    return tmp_path


def check(root):
    words = [sys.executable, ROOT / "tools/lint/layers.py", root]
    done = subprocess.run(words, capture_output=True, text=True, check=False)
    return done.returncode, done.stderr


def test_the_copy_passes_as_it_is(copy):
    assert check(copy) == (0, "")


FAULTS = {
    "an upward include": (
        {"host/src/base/planted.c": '#include "tensor/tensor.h"'},
        "host/src/base/planted.c includes host/src/tensor/tensor.h, which is not in a layer below",
    ),
    "a relative include": (
        {"tools/io/planted.c": '#include "../../host/src/base/error.h"'},
        "tools/io/planted.c includes host/src/base/error.h, which",
    ),
    "the host in a plugin": (
        {"plugins/optim/planted.cu": "#include <opdock/host.h>"},
        "plugins/optim/planted.cu includes host/opdock/host.h, which",
    ),
    "the SDK in the host": (
        {"host/src/load/planted.c": "#include <opdock/plugin.h>"},
        "host/src/load/planted.c includes sdk/opdock/plugin.h, which",
    ),
    "one plugin in another": (
        {"plugins/graph/a.h": "", "plugins/sparse/b.c": '#include "graph/a.h"'},
        "plugins/sparse/b.c includes plugins/graph/a.h, which",
    ),
    "a cycle of includes": (
        {
            "tools/cli/a.c": '#include "b.h"',
            "tools/cli/a.h": "",
            "tools/cli/b.c": '#include "a.h"',
            "tools/cli/b.h": "",
        },
        "tools/cli/b.c includes tools/cli/a.h",
    ),
    "a cycle of symbols": (
        {
            "tools/cli/both.h": "int ping(void);\nint pong(void);",
            "tools/cli/a.c": '#include "both.h"\nint ping(void) {\n    return pong();\n}',
            "tools/cli/b.c": '#include "both.h"\nint pong(void) {\n    return ping();\n}',
        },
        "tools/cli/b.c uses ping of tools/cli/a.c",
    ),
    "a local declaration": (
        {
            "host/src/call/a.c": "const int limit = 1;",
            "host/src/base/b.c": "int f(void) {\n    extern const int limit;\n    return limit;\n}",
        },
        "host/src/base/b.c uses limit of host/src/call/a.c, which",
    ),
    "a public function from below": (
        {"host/src/base/a.c": '#include "error.h"\nvoid f(void) {\n    opdock_host_release(0);\n}'},
        "host/src/base/a.c uses opdock_host_release of host/src/instance/instance.c, which",
    ),
    "a new folder": ({"host/src/misc/a.c": ""}, "host/src/misc/a.c is in no layer"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_reported(copy, fault):
    files, message = FAULTS[fault]
    for name, text in files.items():
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        (copy / name).write_text(text + "\n")
    status, report = check(copy)
    assert status == 1
    assert message in report
