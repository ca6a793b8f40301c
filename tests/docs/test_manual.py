"""The tutorial and the Python pages work as they are written, and links lead somewhere."""

import importlib.util
import os
import re
import subprocess

import pytest
from pages import ROOT, blocks, promised_output

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
INDEX = ROOT / "docs" / "README.md"
TUTORIAL = "docs/write/writing-plugins.md"

needs_torch = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch")
needs_onnx = pytest.mark.skipif(not importlib.util.find_spec("onnxscript"), reason="needs ONNX")
needs_jax = pytest.mark.skipif(not importlib.util.find_spec("jax"), reason="needs JAX")


@pytest.fixture(scope="module")
def tutorial(build, tmp_path_factory):
    """The folder in which the tutorial's commands ran, and what they printed."""
    folder = tmp_path_factory.mktemp("tutorial")
    sources, commands = blocks(TUTORIAL, "c"), "".join(blocks(TUTORIAL, "sh"))
    for name, source in zip(["rms_norm.c", "top_k.c", "inflow.c"], sources, strict=True):
        (folder / name).write_text(source)
    env = {**os.environ, "PATH": f"{build / 'tools'}:{os.environ['PATH']}"}
    return folder, subprocess.check_output(["sh", "-ec", commands], cwd=folder, env=env, text=True)


def test_the_tutorials_plugins_build_pass_the_checker_and_run(tutorial):
    assert tutorial[1].count("0 faults, 0 warnings") == 3
    assert re.findall(r"\(0, (\d)\) +(\d)", tutorial[1]) == [("1", "7"), ("2", "6")]


@pytest.mark.parametrize(
    "page",
    [
        "docs/use/python.md",
        "docs/use/isolation.md",
        pytest.param("docs/use/pytorch.md", marks=needs_torch),
        pytest.param("docs/use/jax.md", marks=needs_jax),
        pytest.param("docs/use/onnx.md", marks=needs_onnx),
        pytest.param(TUTORIAL, marks=needs_torch),
    ],
)
def test_python_prints_what_the_page_says(page, tutorial, monkeypatch, capsys):
    source = "".join(blocks(page, "python"))
    monkeypatch.chdir(tutorial[0])
    exec(source, {})
    assert capsys.readouterr().out == promised_output(source)


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.S | re.M)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), flags=re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def links(page):
    """The file and the anchor of each relative link."""
    text = re.sub(r"`[^`\n]*`", "", prose(page))
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", text)
    return [((page.parent / (name or page.name)).resolve(), anchor) for name, anchor in found]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_and_anchor_resolves(page):
    for target, anchor in links(page):
        assert target.exists(), target
        assert not anchor or anchor in anchors(target), f"{target}#{anchor}"


def test_the_index_lists_every_page():
    listed = {target for target, _ in links(INDEX)}
    assert set(PAGES) - listed - {INDEX} == set()
