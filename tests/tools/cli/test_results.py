"""Which file each result of `opdock run` goes to, and the choices that would lose one."""

import itertools
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

W, G, H = np.array([[1.0, -2, 3], [0.5, 2, -1], [4, 5, 6]])
NEW_H = H + G**2
NEW_W = W - 0.1 * G / np.sqrt(NEW_H)
ADAGRAD = "run", "optim", "adagrad", "w.npy", "g.npy", "m.npy", "lr=.1", "eps=1e-30"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, values in {"w": W, "g": G, "m": H}.items():
        np.save(name, values)


@pytest.fixture
def probe(build):
    return build / "tests" / "tools" / "cli" / "probe.so"


@pytest.fixture
def refusal(command):
    """The message of a command that must fail and change no file."""

    def snapshot():
        return {
            path: path.readlink() if path.is_symlink() else path.is_dir() or path.read_bytes()
            for path in Path().rglob("*")
        }

    def run(*words, status=2):
        before = snapshot()
        message = command(*words, status=status).stderr
        assert snapshot() == before
        return message

    return run


def output_words(*paths):
    return [word for path in paths for word in ("-o", path)]


def assert_updated(weight="w.npy", history="m.npy"):
    np.testing.assert_allclose([np.load(weight), np.load(history)], [NEW_W, NEW_H])


def test_the_refusal_gives_the_words_that_update_in_place(command, refusal):
    message = refusal(*ADAGRAD, "-o", "w.npy", "-o", "m.npy")
    advice = message.splitlines()[0].split("to update in place, write ")[1]
    assert advice == "-o weight=w.npy -o h=m.npy"
    command(*ADAGRAD, *advice.split())
    assert_updated()


@pytest.mark.parametrize(
    "paths",
    [
        ["w.npy"],
        ["./m.npy"],
        ["soft.npy"],
        ["hard.npy"],
        ["n.npy", "m.npy"],
        ["n.npy", "m.npy", "w.npy"],
        ["h=w.npy"],
        ["weight=soft.npy", "h=other.npy"],
    ],
    ids=" ".join,
)
def test_no_other_result_replaces_an_updated_input(refusal, paths):
    os.symlink("m.npy", "soft.npy")
    os.link("w.npy", "hard.npy")
    assert "which adagrad updates" in refusal(*ADAGRAD, *output_words(*paths))


@pytest.mark.parametrize(
    "paths",
    [("n.npy", "w.npy", "m.npy"), *itertools.permutations(["h=m.npy", "n.npy", "weight=w.npy"])],
    ids=" ".join,
)
def test_results_go_in_order_or_by_name(command, paths):
    assert command(*ADAGRAD, *output_words(*paths)).stdout == ""
    assert_updated()
    assert np.load("n.npy").shape == ()


def test_a_result_with_no_file_is_summarised(command):
    shown = command(*ADAGRAD, "--output=h=a=b.npy").stdout
    assert "weight: dense" in shown
    assert "h: dense" not in shown
    np.testing.assert_allclose([np.load("a=b.npy"), np.load("w.npy")], [NEW_H, W])


def test_an_input_that_is_only_read_may_be_replaced(command):
    command(*ADAGRAD, "-o", "weight=g.npy", "-o", "h=./m.npy")
    assert_updated(weight="g.npy")


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        (["wieght=w.npy"], "no result is called wieght"),
        (["h=a.npy", "h=b.npy"], "already has a file"),
        (["h="], "must end in"),
        (["h=a.npy", "b.npy", "c.npy", "d.npy"], "d.npy is one too many"),
    ],
)
def test_bad_names_are_refused(refusal, paths, message):
    assert message in refusal(*ADAGRAD, *output_words(*paths))


@pytest.mark.parametrize("exists", [False, True])
@pytest.mark.parametrize(
    "other", ["./o.npy", "{cwd}/o.npy", "sub/../o.npy", "here/o.npy", "soft.npy", "sub/chain.npz"]
)
def test_one_file_cannot_take_two_results(refusal, probe, other, exists):
    os.mkdir("sub")
    os.symlink(".", "here")
    os.symlink("o.npy", "soft.npy")
    os.symlink("../soft.npy", "sub/chain.npz")
    if exists:
        shutil.copy("g.npy", "o.npy")
    words = output_words("o.npy", other.format(cwd=Path.cwd()))
    assert "given twice" in refusal("run", probe, "bump", "w.npy", "by=1", *words)


def test_hard_links_are_one_file(refusal, probe):
    os.link("g.npy", "hard.npy")
    words = output_words("g.npy", "hard.npy")
    assert "given twice" in refusal("run", probe, "bump", "w.npy", "by=1", *words)


def test_one_name_in_two_folders_is_two_files(command, probe):
    os.mkdir("sub")
    command("run", probe, "bump", "w.npy", "by=1", *output_words("o.npy", "sub/o.npy"))
    np.testing.assert_array_equal([np.load("o.npy"), np.load("sub/o.npy")], [W, W + 1])


def test_a_dangling_link_stays_and_gets_its_file(command, probe):
    os.mkdir("sub")
    os.symlink("sub/second.npy", "first.npy")
    os.symlink("real", "sub/second.npy")
    command("run", probe, "copy", "w.npy", "-o", "first.npy")
    assert [os.readlink("first.npy"), os.readlink("sub/second.npy")] == ["sub/second.npy", "real"]
    np.testing.assert_array_equal(np.load("sub/real"), W)


@pytest.mark.parametrize(
    ("target", "message"), [("absent/o.npy", "No such file"), ("o.npy", "Too many levels")]
)
def test_a_link_that_leads_nowhere_is_refused(refusal, probe, target, message):
    os.symlink(target, "o.npy")
    assert message in refusal("run", probe, "copy", "w.npy", "-o", "o.npy", status=1)


def test_a_report_never_replaces_a_plugin(refusal, probe):
    shutil.copy(probe, "a.so")
    words = "check", "--op=bump", "--max-cases=1", "--junit", "a.so", probe
    assert "would replace a library" in refusal(*words)
