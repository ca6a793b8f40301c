"""The ABI only grows, and plugins of any age and from any compiler load."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from abi_headers import compile_with, edited_headers, newer
from abi_record import HEADERS, ROOT, breaks, measure

HERE = Path(__file__).parent
X = np.array([[1.0, 0, 2], [0, 3, 0]])


@pytest.fixture
def run(command, tmp_path):
    def run_operator(plugin, *words, x=X, sparse=False, **options):
        suffix = ".npz" if sparse else ".npy"
        given, result = tmp_path / f"x{suffix}", tmp_path / f"y{suffix}"
        if sparse:
            scipy.sparse.save_npz(given, scipy.sparse.csr_array(x))
        else:
            np.save(given, x)
        done = command("run", plugin, words[0], given, *words[1:], "-o", result, **options)
        if done.returncode:
            return done.stderr
        return scipy.sparse.load_npz(result).toarray() if sparse else np.load(result)

    return run_operator


# ---- The record ---------------------------------------------------------------------------------


def test_the_headers_keep_every_recorded_promise(layout):
    assert breaks(layout) == []


def test_the_library_exports_what_the_header_declares(layout, exports):
    assert set(exports) == {name for name in layout if name.startswith("opdock_")}


@pytest.mark.parametrize(
    ("old", "new", "finding"),
    [
        (r"(    OpdockHook inferType;\n)(    OpdockHook inferSType;\n)", r"\2\1", "inferType was"),
        (r" int32_t device_id;", " uint32_t device_id;", "MXTensor.device_id was"),
        (r"OPDOCK_CSC 3", "OPDOCK_CSC 4", "OPDOCK_CSC was 3, and is now 4"),
        (r"MXTensor \*output, int64_t nnz", "MXTensor *output, int nnz", "alloc_sparse was"),
        (r"opdock_version\(void\)", "opdock_release(void)", "is now gone"),
    ],
)
def test_the_record_catches_a_break(tmp_path, old, new, finding):
    found = breaks(measure(edited_headers(tmp_path, lambda text: re.sub(old, new, text))))
    assert any(finding in line for line in found)


def test_the_record_allows_appending(tmp_path):
    assert breaks(measure(edited_headers(tmp_path, newer))) == []


@pytest.mark.parametrize(
    ("compiler", "flags"),
    [
        ("gcc", "-x c -std=c11 -pedantic -Wall -Wextra -Wpadded -Werror"),
        ("clang", "-x c -std=c11 -pedantic -Wall -Wextra -Wpadded -Werror"),
        ("g++", "-x c++ -std=c++20 -pedantic -Wall -Wextra -Werror"),
        ("nvcc", "-x cu -std=c++20 -Werror all-warnings"),
    ],
)
def test_the_headers_compile_alone_and_have_no_padding(tmp_path, compiler, flags):
    includes = [f"#include <opdock/{Path(path).name}>\n" for path in HEADERS.values()]
    for text in ["".join(includes)] if compiler == "nvcc" else includes:  # nvcc is slow to start
        (tmp_path / "source").write_text(text)
        compile_with(compiler, *flags.split(), "-c", tmp_path / "source", "-o", tmp_path / "out")
        assert (tmp_path / "out").stat().st_size > 0


# ---- Threads ------------------------------------------------------------------------------------


def untagged(text):
    """The functions, callbacks and hooks whose comment names no thread. Those that follow each
    other directly may share a comment."""
    text = re.sub(r"^ *#(?:.*\\\n)*.*|(?<=;) +/\*.*\*/", "", text, flags=re.M)
    is_tagged = False
    for part in re.findall(r"/\*.*?\*/|\n\n|[^\s{};][^{};]*[{};]", text, flags=re.S):
        if re.search(r"^(OPDOCK_API|OpdockHook) |^[^/]*\(\*\w+\)\(", part):
            if not is_tagged:
                yield part
        else:
            is_tagged = re.match(r"/\* \[(any|call|loop)-thread\] ", part)


@pytest.mark.parametrize("part", ["abi", "host"])
def test_each_function_says_which_threads_may_call_it(part):
    text = (ROOT / HEADERS[part]).read_text()
    assert list(untagged(text)) == []
    tags = list(re.finditer(r"(?<=/\* )(\[\w+-thread\] )+", text))
    assert len(tags) > 15
    for tag in tags:
        assert list(untagged(text[: tag.start()] + text[tag.end() :])), text[tag.end() :][:80]


# ---- Older and newer ----------------------------------------------------------------------------


def any_age(folder, headers, *flags):
    plugin = folder / "any_age.so"
    compile_with(
        "cc", "-shared", "-fPIC", *flags, HERE / "any_age.c", "-o", plugin, headers=headers
    )
    return plugin


@pytest.mark.parametrize("host", ["today", "newer"])
@pytest.mark.parametrize("age", ["older", "today", "newer"])
def test_a_plugin_of_any_age_runs_in_a_host_of_any_age(
    run, command, tmp_path, headers, hosts, age, host
):
    plugin = any_age(tmp_path, headers[age])
    sign = -1 if age == host == "newer" else 1
    assert (run(plugin, "first", env=hosts[host]) == sign * 2 * X).all()
    assert (run(plugin, "second", "factor=3", sparse=True, env=hosts[host]) == sign * 3 * X).all()
    assert "second" in command("inspect", plugin, env=hosts[host]).stdout


def test_a_plugin_that_needs_a_newer_host_says_so(run, tmp_path, headers, hosts):
    plugin = any_age(tmp_path, headers["newer"], "-DNEEDS_MINOR=OPDOCK_ABI_MINOR")
    assert re.search(r"needs ABI 1\.\d+, and this host has ABI 1\.", run(plugin, "first", status=1))
    assert (run(plugin, "first", env=hosts["newer"]) == -2 * X).all()


@pytest.mark.parametrize(
    ("flags", "in_the_first_host"),
    [([], "it needs ABI 1.1"), (["-DWITH_HOOK"], "6 15 ")],
)
def test_a_1_0_host_gets_a_shape_rule_only_with_a_hook(
    run, build, tmp_path, flags, in_the_first_host
):
    plugin, host = tmp_path / "row_sums.so", tmp_path / "first_host"
    compile_with("cc", "-shared", "-fPIC", *flags, HERE / "row_sums.c", "-o", plugin)
    library = [f"-L{build}/host", f"-Wl,-rpath,{build}/host", "-lopdock", "-ldl"]
    subprocess.run(["cc", f"-I{HERE}/1.0", HERE / "first_host.c", *library, "-o", host], check=True)
    assert subprocess.check_output([host, plugin], text=True) == in_the_first_host
    assert (run(plugin, "row_sums") == X.sum(axis=1)).all()


def test_a_program_built_with_a_newer_header_runs_on_todays_library(build, tmp_path, headers):
    library = [f"-L{build}/host", f"-Wl,-rpath,{build}/host", "-lopdock"]
    source = ROOT / "example_ops/embed.c"
    compile_with("cc", source, *library, "-o", tmp_path / "embed", headers=headers["newer"])
    assert subprocess.check_output(tmp_path / "embed", text=True).endswith("dx = 1 2 3\n")


@pytest.mark.skipif(not shutil.which("valgrind"), reason="valgrind is not installed")
def test_an_older_invocation_takes_the_warm_path_of_a_newer_library(build, tmp_path, hosts):
    slow_path = "check_invocation"
    library = Path(hosts["newer"]["LD_LIBRARY_PATH"]) / "libopdock.so.1"
    assert slow_path in subprocess.check_output(["nm", library], text=True).split()
    profile = tmp_path / "profile"
    valgrind = ["valgrind", "--tool=callgrind", f"--callgrind-out-file={profile}"]
    subprocess.run([*valgrind, build / "tests/host/warm_call", "3"], env=hosts["newer"], check=True)
    ran = profile.read_text().split()
    assert str(library) in ran
    assert slow_path not in ran


# ---- Compilers ----------------------------------------------------------------------------------


@pytest.mark.parametrize("compiler", ["gcc", "clang", "tcc"])
def test_any_c_compiler_builds_a_plugin(run, tmp_path, compiler):
    source = ROOT / "example_ops/transpose_csr.c"
    compile_with(compiler, "-shared", "-fPIC", source, "-o", tmp_path / "t")
    assert (run(tmp_path / "t", "transpose_csr", sparse=True) == X.T).all()


def test_a_cxx_plugin_keeps_its_exceptions_to_itself(run, tmp_path):
    plugin = tmp_path / "throwing.so"
    flags = ["-std=c++20", "-shared", "-fPIC", "-fvisibility=hidden"]
    compile_with("g++", *flags, HERE / "throwing.cc", "-o", plugin)
    assert (run(plugin, "twice") == 2 * X).all()
    in_threads = run(plugin, "twice", "--threads", "3", x=-X, status=1)
    assert "throwing.twice: x is negative" in in_threads
    assert "not a std::exception" in run(plugin, "twice", x=-2 * X, status=1)
