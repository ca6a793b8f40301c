"""The tutorial and the Python pages work as they are written, and links lead somewhere."""

import importlib.util
import os
import re
import subprocess

import pytest
from pages import ROOT, blocks, promised_output

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
TUTORIAL = "docs/write/writing-plugins.md"

needs_torch = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch")


@pytest.fixture(scope="module")
def tutorial(build, tmp_path_factory):
    """The folder in which the tutorial's commands ran, and what they printed."""
    folder = tmp_path_factory.mktemp("tutorial")
    (source,), (commands,) = blocks(TUTORIAL, "c"), blocks(TUTORIAL, "sh")
    (folder / "top_k.c").write_text(source)
    env = {**os.environ, "PATH": f"{build / 'tools'}:{os.environ['PATH']}"}
    return folder, subprocess.check_output(["sh", "-ec", commands], cwd=folder, env=env, text=True)


def test_the_tutorials_plugin_builds_passes_the_checker_and_runs(tutorial):
    assert "0 faults, 0 warnings" in tutorial[1]
    assert re.findall(r"\(0, (\d)\) +(\d)", tutorial[1]) == [("1", "7"), ("2", "6")]


@pytest.mark.parametrize(
    "page",
    [
        "docs/use/python.md",
        pytest.param("docs/use/pytorch.md", marks=needs_torch),
        pytest.param(TUTORIAL, marks=needs_torch),
    ],
)
def test_python_prints_what_the_page_says(page, tutorial, monkeypatch, capsys):
    source = "".join(blocks(page, "python"))
    monkeypatch.chdir(tutorial[0])
    exec(source, {})
    assert capsys.readouterr().out == promised_output(source)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), flags=re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_the_readme_lists_the_page(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.S)
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", prose):
        target = page.parent / (name or page.name)
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"
    assert page == PAGES[0] or f"({page.relative_to(ROOT)})" in PAGES[0].read_text()
