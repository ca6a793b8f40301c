"""No text from a plugin, a file or a file's name reaches the terminal as a command."""

import json
import os
import shutil
import subprocess
import unicodedata

import numpy as np
import pytest

TEXT = "<\033[2J\a\r\x9b\u202e\u202c>µ"


@pytest.fixture
def shown(build, tmp_path):
    """All that a command prints, which must be UTF-8 and free of control characters."""
    plugins = tmp_path / f"{TEXT}plugins"
    plugins.mkdir()
    for name in ("escapes.so", f"{TEXT}.so"):
        shutil.copy(build / "tests" / "tools" / "cli" / "escapes.so", plugins / name)
    (plugins / f"{TEXT}broken.so").write_text(TEXT)
    (tmp_path / "a.mtx").write_text(f"%%MatrixMarket matrix array real general\n1 1\n{TEXT}\n")
    np.save(tmp_path / "x.npy", np.ones(2))

    def run(line):
        done = subprocess.run(
            [build / "tools" / "opdock", *(word.replace("TEXT", TEXT) for word in line.split())],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            cwd=tmp_path,
            env={**os.environ, "OPDOCK_PLUGIN_PATH": str(plugins)},
            check=False,
        )
        text = done.stdout.decode()
        assert {each for each in text if unicodedata.category(each)[0] == "C"} <= {"\n", "\t"}
        return text

    return run


@pytest.mark.parametrize(
    "line",
    [
        "TEXT",
        "list",
        "inspect escapes",
        "inspect TEXT",
        "inspect TEXTbroken",
        "inspect escapes TEXT",
        "inspect escapes --TEXT",
        "run escapes clear x.npy -v -o TEXT.npy",
        "run escapes clear x.npy fails=true",
        "run escapes clear x.npy fails=TEXT",
        "run escapes clear TEXT.npy",
        "run escapes clear x.npy -o TEXT/y.npy",
        "bench escapes clear --milliseconds 1",
        "check TEXTbroken",
        "check TEXT --max-cases 4",
        "new TEXT",
    ],
)
def test_control_characters_are_replaced_and_letters_stay(shown, line):
    assert ">µ" in shown(line)


def test_a_files_own_bytes_are_quoted(shown):
    assert r"<\x1b[2J\x07" in shown("run escapes clear a.mtx")


def test_json_escapes_the_text_and_loses_none(shown):
    assert json.loads(shown("inspect escapes --json"))["doc"] == TEXT
    assert TEXT in [plugin["name"] for plugin in json.loads(shown("list --json"))]
