"""Loading MXNet libraries, and what happens when they or their input go wrong."""

import os
import re
import shutil
import subprocess

import numpy as np
import opdock
import pytest

X = np.ones((2, 2), np.float32)
HOOKS = "parseAttrs mutateInputs inferShape inferType inferSType createOpState forward backward"


def run_through(faulty, operator="copy_or_fail", **attrs):
    y, pullback = faulty[operator].vjp(X, **attrs)
    return y, *pullback(X)


def test_a_library_is_initialised_once_however_often_it_is_loaded(library, version):
    for _ in range(3):
        plugin = opdock.load(library("sound", version))
        assert (plugin.name, plugin.gemm(X, X).sum()) == ("sound", 8)
        assert f"library version {version}." in plugin.__doc__
        del plugin


def test_any_file_name_gives_a_plugin_name(library, tmp_path):
    path = shutil.copy(library("faulty"), tmp_path / "libmy ops+é.so.2")
    assert opdock.load(path).name == "my_ops___"


def test_inspect_lists_what_is_skipped_and_why(command, library, faulty):
    assert [each.__name__ for each in faulty] == [
        "copy_or_fail",
        "has_no_state",
        "idle_backward",
        "wait",
        "on_gpu",
        "echo_on_gpu",
    ]
    text = " ".join(command("inspect", library("faulty")).stdout.split())
    for line in [
        "operator on_vulkan: it has no forward",
        "operator no_inference: it lacks parseAttrs",
        "subgraph operator fused: it needs MXNet's graph",
        "partitioner splitter: it needs MXNet's graph",
        "pass rewriter: it needs MXNet's graph",
    ]:
        assert f"Skipped the {line}" in text


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("int _opVersion(void) { return 9; }", "version 9, and opdock runs versions 7, 10 and 11"),
        ("int _opVersion(void) { return 12; }", "library version 12"),
        ("int _opVersion(void) { return 11; }", "does not export initialize"),
        ("int other;", "no opdock plugin.*no adapter in .* knows it"),
    ],
)
@pytest.mark.usefixtures("mxnet_cache")
def test_other_libraries_are_refused(tmp_path, source, message):
    words = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "lib.so"]
    subprocess.run(words, input=source, text=True, check=True)
    with pytest.raises(opdock.Error, match=message):
        opdock.load(tmp_path / "lib.so")


@pytest.mark.parametrize(("fault", "message"), [("fails", "first reason"), ("throws", "request")])
def test_initialize_may_refuse_and_later_agree(library, tmp_path, monkeypatch, fault, message):
    path = shutil.copy(library("faulty"), tmp_path / "libcopy.so")
    monkeypatch.setenv("FAULT", f"initialize {fault}")
    with pytest.raises(opdock.Error, match=rf"libcopy\.so: initialize\(20000\).*{message}"):
        opdock.load(path)
    monkeypatch.delenv("FAULT")
    assert opdock.load(path).copy_or_fail(X).sum() == 4


@pytest.mark.parametrize("hook", HOOKS.split())
def test_a_hook_that_fails_or_throws_fails_only_its_call(faulty, hook):
    operator = "has_no_state" if hook == "createOpState" else "copy_or_fail"
    for fault, message in {
        "fails": r"failed: \S+: first reason; \S+: second reason, 100%s$",
        "fails silently": "failed: the library recorded no reason",
        "throws": "threw std::out_of_range: thrown on request$",
        "throws an int": "threw int$",
        "runs out of memory": "ran out of memory$",
    }.items():
        np.testing.assert_array_equal(run_through(faulty, fault="forward warns"), [X, X])
        with pytest.raises(opdock.Error, match=f"^faulty.{operator}: {hook} {message}"):
            run_through(faulty, operator, fault=f"{hook} {fault}")


@pytest.mark.parametrize(
    ("attrs", "message"),
    [
        ({"inputs": "two"}, "parseAttrs threw std::invalid_argument: stoi"),
        ({"inputs": -1}, "parseAttrs gives -1 inputs"),
        ({"inputs": 65}, "65 inputs; the limit is 64"),
        ({"fault": "mutates a missing input"}, "mutateInputs names input 5"),
        ({"fault": "rank 9"}, "9 dimensions; the limit is 8"),
        ({"fault": "no dtype"}, "inferType gives output 0 the code -1"),
        ({"stype": 3}, "inferSType gives output 0 the code 3"),
        ({"operator": "has_no_state"}, "made no state"),
        ({"operator": "on_gpu"}, "no kernel takes dense:float32 on cpu"),
        ({"fault": "scratch of 2 GiB"}, "alloc_cpu was asked for the size -2147483648; .* 32 bits"),
        ({"fault": "nnz wraps", "stype": 1}, "alloc_sparse was asked for the size -5"),
        ({"fault": "sizes a dense output"}, "output 0, which is dense"),
        ({"fault": "sizes a missing output", "stype": 1}, "output 1, which is not there"),
        ({"fault": "has an indptr", "stype": 1}, "length 3, but output 0 needs 0"),
        ({"stype": 2}, "length 0, but output 0 needs 3"),
        ({"stype": 1}, "broken pattern"),
        ({"grad_stype": 1}, "backward gave a sparse gradient an index out of range"),
    ],
)
def test_a_broken_contract_is_named(faulty, attrs, message):
    with pytest.raises(opdock.Error, match=message):
        run_through(faulty, **attrs)


def test_inputs_must_be_as_inference_leaves_them(faulty, library):
    with pytest.raises(opdock.Error, match=r"input 0 is float64, but inferType says .* float32"):
        faulty.copy_or_fail(np.ones(2))
    with pytest.raises(opdock.Error, match="input 1 is 2, but inferShape says that it must be 2x2"):
        opdock.load(library("sound")).largest(X, X[0])


def test_a_size_must_fit_32_bits(faulty):
    assert faulty.copy_or_fail(np.ones((0, 2**32 - 1), np.float32)).shape == (0, 2**32 - 1)
    with pytest.raises(opdock.Error, match=r"input 0 is 0x4294967296, .* 32 bits"):
        faulty.copy_or_fail(np.ones((0, 2**32), np.float32))


def test_the_command_reports_an_exception(command, library, tmp_path):
    np.save(tmp_path / "x.npy", X)
    words = ["run", library("faulty"), "copy_or_fail", tmp_path / "x.npy", "fault=forward throws"]
    assert "forward threw std::out_of_range" in command(*words, status=1).stderr


def test_the_checker_finds_a_backward_that_writes_nothing(command, library):
    report = command("check", library("faulty"), "--op", "idle_backward", status=1).stdout
    assert re.search(r"fault \[gradient\] the gradient of data\S* is 0, not", report)


@pytest.mark.parametrize(
    "words",
    [
        ["--op", "square_any"],
        ["--op", "add_into"],
        ["--op", "running_sum"],
        ["--op", "cube"],
        ["--op", "gemm", "--sample", "float32[3,4] float32[4,5]"],
        ["--op", "largest", "--sample", "float32[9] float32[9] float32[9] count=3"],
    ],
    ids=lambda words: words[1],
)
def test_the_checker_passes_sound_operators(command, library, words):
    assert " 0 faults, 0 warnings" in command("check", library("sound"), *words).stdout


def test_the_adapter_is_found_beside_the_host_and_is_optional(build, library, tmp_path):
    shutil.copy(build / "host" / "libopdock.so.1", tmp_path)
    adapters = tmp_path / "opdock" / "adapters"

    def inspect():
        words = [build / "tools" / "opdock", "inspect", library("sound")]
        environment = {**os.environ, "LD_LIBRARY_PATH": str(tmp_path)}
        return subprocess.run(words, env=environment, capture_output=True, text=True, check=False)

    assert f"no adapter in {adapters} knows it" in inspect().stderr
    adapters.mkdir(parents=True)
    (adapters / "broken.so").touch()
    assert re.search(r"broken\.so was not asked: it is empty", inspect().stderr)
    shutil.copy(build / "host" / "mxnet" / "mxnet.so", adapters)
    assert "gemm" in inspect().stdout
