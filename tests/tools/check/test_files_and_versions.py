"""The checks of a plugin as a whole: its file, its descriptor, and --against."""

import platform
import re
import subprocess

import pytest

VISIBLE = '__attribute__((visibility("default")))'


@pytest.fixture
def findings(check):
    """The names and messages of what is found, in few cases."""

    def run(*arguments, status=1):
        report = check(*arguments, "--max-cases", 12, status=status)
        return {finding["check"]: finding["message"] for finding in report["findings"]}

    return run


@pytest.fixture
def library(tmp_path):
    """Builds a library with one function, and gives the arguments that link it."""

    def make(soname, version=None):
        (tmp_path / "library.c").write_text("int helper(void) { return 0; }")
        words = ["cc", "-shared", "-fPIC", "library.c", "-o", soname, f"-Wl,-soname,{soname}"]
        if version:
            (tmp_path / "versions").write_text(version + " { global: helper; };")
            words.append("-Wl,--version-script=versions")
        subprocess.run(words, cwd=tmp_path, check=True)
        return ["-Wl,--no-as-needed", tmp_path / soname, "-Wl,-rpath,$ORIGIN"]

    return make


def expect(found, name, words):
    assert list(found) == [name]
    assert words in found[name]


def test_a_sound_file_passes_and_tells_its_glibc(check, variant):
    path = variant(ON_LOAD='(void)getenv("")')
    report = check(path, "--max-cases", 12, status=0)
    assert report["findings"] == []
    needs = subprocess.run(["readelf", "-VW", path], capture_output=True, text=True, check=True)
    versions = re.findall(r"Name: GLIBC_([\d.]+)", needs.stdout)
    assert report["glibc"] == max(versions, key=lambda text: [int(n) for n in text.split(".")])


@pytest.mark.parametrize(
    ("damage", "name", "words"),
    [
        (lambda data: data[: len(data) // 2], "truncated", "truncated"),
        (lambda data: data[:18] + b"\x15\x00" + data[20:], "architecture", "another architecture"),
        (lambda data: b"#!/bin/sh\n", "load", "no ELF file"),
        (lambda data: b"", "load", "empty"),
    ],
)
def test_damaged_files(findings, variant, damage, name, words):
    path = variant()
    path.write_bytes(damage(path.read_bytes()))
    expect(findings(path), name, words)


@pytest.mark.parametrize(
    ("macros", "name", "words"),
    [
        (
            {"DEFINITION": "int nowhere(void);", "OFFSET": "nowhere()"},
            "unresolved-symbol",
            "nowhere",
        ),
        ({"opdock_plugin": "other_name"}, "load", "opdock_plugin"),
        ({"OPDOCK_NEEDS_ABI_MINOR": 99}, "abi-version", "1.99"),
        ({"REFUSAL": '"too new"'}, "abi-version", "too new"),
        ({"VERSION": '"one"'}, "descriptor", "semantic version"),
        ({"NAME": '"two words"'}, "descriptor", "identifier"),
        ({"INPUT": "ARG(x,0),ARG(x,0)"}, "descriptor", "two inputs"),
        ({"FACTOR": '.default_value="big"'}, "descriptor", "factor"),
        ({"SIGNATURE": '"dense"'}, "descriptor", "->"),
        ({"ON_LOAD": "fesetround(FE_UPWARD)"}, "float-mode", "loading it"),
        ({"ON_LOAD": "abort()"}, "abort", "loading the plugin"),
        (
            {"ON_LOAD": 'getenv("SEEN") ? abort() : (void)setenv("SEEN","",1)'},
            "reload",
            "loaded again",
        ),
    ],
)
def test_broken_builds(findings, variant, macros, name, words):
    expect(findings(variant(**macros)), name, words)


def test_flushing_subnormals_on_load(findings, variant):
    if platform.machine() != "x86_64":
        pytest.skip("the instruction is x86's")
    expect(findings(variant(ON_LOAD="__builtin_ia32_ldmxcsr(0x9FC0)")), "float-mode", "loading it")


def test_a_result_that_changes_with_each_load(findings, variant):
    path = variant(
        DEFINITION="static int loads;",
        ON_LOAD='loads = !getenv("SEEN"); setenv("SEEN","",1)',
        OFFSET="loads",
    )
    expect(findings(path), "reload", "y[0] is")


def test_a_hang(findings, variant):
    expect(findings(variant(OFFSET="pause()"), "--timeout", 5), "hang", "forward did not return")


def test_a_misspelt_dtype_leaves_the_operator_unchecked(findings, variant):
    found = findings(variant(DTYPES='"flaot32"'))
    assert list(found) == ["skipped", "unchecked"]
    assert "flaot32" in found["skipped"]


def test_stray_exports(findings, variant):
    path = variant(DEFINITION=f"{VISIBLE} int table[4];")
    expect(findings(path, status=0), "stray-export", "table")


def test_unique_symbols(findings, variant):
    unique = (
        r".pushsection .data; .globl one; .type one,%gnu_unique_object; one: .byte 0; .popsection"
    )
    path = variant(DEFINITION=f'__asm__("{unique}");')
    expect(findings(path, status=0), "unique-symbol", "one")


def test_a_library_that_never_unloads(findings, variant):
    expect(findings(variant("-Wl,-z,nodelete"), status=0), "unload", "stays loaded")


@pytest.mark.parametrize(
    ("soname", "name"),
    [
        ("libgomp.so.77", "links-openmp"),
        ("libtorch_cpu.so", "links-framework"),
        ("libpython3.99.so.1.0", "links-framework"),
    ],
)
def test_unwelcome_libraries(findings, variant, library, soname, name):
    expect(findings(variant(*library(soname))), name, soname)


def test_a_missing_library(findings, variant, library, tmp_path):
    path = variant(*library("libgone.so"))
    (tmp_path / "libgone.so").unlink()
    expect(findings(path), "missing-library", "libgone.so")


def test_a_glibc_from_the_future(check, variant, library):
    linked = library("libfuture.so", "GLIBC_2.999")
    path = variant(*linked, DEFINITION="int helper(void);", OFFSET="helper()")
    library("libfuture.so", "GLIBC_2.1")
    report = check(path)
    assert [finding["check"] for finding in report["findings"]] == ["glibc"]
    assert report["glibc"] == "2.999"


@pytest.mark.parametrize(
    ("macros", "names", "words"),
    [
        ({"NAME": '"times"'}, ["removed-operator"], "scale is gone"),
        ({"DTYPES": '"float32"'}, ["removed-kernel"], "float64"),
        ({"INPUT": "ARG(data,0)"}, ["changed-arguments"], "x, is now data"),
        ({"INPUT": "ARG(x,OPDOCK_ARG_MUTATED)"}, ["changed-arguments"], "now overwritten"),
        (
            {"FACTOR": '.default_value="3"'},
            ["changed-attribute", "changed-result"],
            "was 2 and is 3",
        ),
        ({"FACTOR": '.default_value="2",.range="(0,inf)"'}, ["changed-attribute"], "narrowed"),
        ({"CHOICES": '"plain|others"'}, ["changed-attribute"], "no longer be other"),
        ({"factor": "gain"}, ["changed-attribute"], "factor is gone"),
        (
            {
                "INPUT": "ARG(x,0),ARG(w,OPDOCK_ARG_OPTIONAL)",
                "SIGNATURE": '"dense...->dense"',
                "DTYPES": '"float32"',
            },
            ["removed-kernel"],
            "float64",
        ),
        ({"OFFSET": 0.125}, ["changed-result"], "y[0] is"),
    ],
)
def test_changes_that_break_callers(findings, variant, macros, names, words):
    old = variant(name="old")
    found = findings(variant(VERSION='"1.3.0"', **macros), "--against", old)
    assert found.keys() == {*names, "version"}
    assert words in found[names[0]]


@pytest.mark.parametrize(
    ("macros", "words"),
    [
        ({"FLAGS": "OPDOCK_OP_RANDOM"}, "no longer random"),
        (
            {"OUTPUT": "ARG(y,0),ARG(kept,OPDOCK_ARG_SAVED)", "SIGNATURE": '"dense->dense..."'},
            "saved outputs were 1 and are 0",
        ),
    ],
)
def test_changes_that_break_only_saved_models(findings, variant, macros, words):
    found = findings(variant(VERSION='"1.3.0"'), "--against", variant(name="old", **macros))
    assert found.keys() == {"changed-arguments", "version"}
    assert words in found["changed-arguments"]


@pytest.mark.parametrize(
    ("old", "new", "admits"),
    [
        ("1.2.3", "2.0.0", True),
        ("9.0.0", "10.0.0", True),
        ("0.4.1", "0.5.0", True),
        ("0.4.1", "0.4.2", False),
        ("1.2.3", "1.2.3", False),
    ],
)
def test_whether_a_version_admits_breaking(findings, variant, old, new, admits):
    paths = variant(VERSION=f'"{new}"', OFFSET=1), variant(name="old", VERSION=f'"{old}"')
    found = findings(paths[0], "--against", paths[1], status=0 if admits else 1)
    assert found.keys() == ({"changed-result"} if admits else {"changed-result", "version"})


def test_a_version_may_not_go_down(findings, variant):
    found = findings(variant(VERSION='"1.2.2"'), "--against", variant(name="old"))
    expect(found, "version", "gone down")


def test_additions_rounding_and_a_mended_crash_break_nobody(findings, variant):
    old = variant(name="old", OFFSET="X->count == 1 ? (abort(), 0) : 0")
    new = variant(
        VERSION='"1.3.0"',
        CHOICES='"more|other|plain"',
        FACTOR='.default_value="2.0"',
        DTYPES='"float64|float32"',
        OFFSET=1e-12,
    )
    assert findings(new, "--against", old, status=0) == {}
