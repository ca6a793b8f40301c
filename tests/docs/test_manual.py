"""The README and the tutorial work as they are written."""

import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TUTORIAL = ROOT / "docs/writing-plugins.md"


def block(page, language):
    return re.search(rf"^```{language}\n(.*?)^```", page.read_text(), flags=re.S | re.M)[1]


@pytest.fixture(scope="module")
def tutorial(build, tmp_path_factory):
    """The folder in which the tutorial's commands ran, and what they printed."""
    folder = tmp_path_factory.mktemp("tutorial")
    (folder / "top_k.c").write_text(block(TUTORIAL, "c"))
    env = {**os.environ, "PATH": f"{build / 'tools'}:{os.environ['PATH']}"}
    script = ["sh", "-ec", block(TUTORIAL, "sh")]
    return folder, subprocess.check_output(script, cwd=folder, env=env, text=True)


def test_the_tutorials_plugin_builds_passes_the_checker_and_runs(tutorial):
    assert "0 faults, 0 warnings" in tutorial[1]
    assert re.findall(r"\(0, (\d)\) +(\d)", tutorial[1]) == [("1", "7"), ("2", "6")]


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="torch is not installed")
def test_the_tutorials_plugin_runs_in_torch(tutorial):
    script = block(TUTORIAL, "python") + "print(values.grad.tolist())"
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tutorial[0], text=True)
    assert printed == "[0.0, 1.0, 1.0]\n"


def test_the_readmes_python_computes_what_scipy_does():
    names = {}
    exec(block(ROOT / "README.md", "python"), names)
    matrix = names["A"].to_scipy()
    assert names["y"][:, 0] == pytest.approx(matrix.sum(axis=1))
    assert names["dx"][:, 0] == pytest.approx(matrix.sum(axis=0))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_the_readme_lists_the_page(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.S)
    for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", prose):
        assert (page.parent / target).exists(), target
    assert page == PAGES[0] or f"(docs/{page.name})" in PAGES[0].read_text()
