"""What was built for a released ABI still runs. Each has a folder with its headers, and with
programs that use all that it added and check every result."""

import functools
import hashlib
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from abi_headers import compile_with
from abi_record import RECORD, ROOT, breaks, code_of, header, measure, parse

HERE = Path(__file__).parent
DIGESTS = {
    "1.0": "75b0737a75afb85a993f253be741687515ad6f3bd8efd17fd48c5996b6e62a03",
    "1.1": "4b72d3453e529f6635ed0fa14519b16310c0ca88d574cf227a91d5bbd42afcd8",
}
*_, PREVIOUS, LATEST = DIGESTS
SHIM = ["-x", "c++", "-std=c++20", f"-I{ROOT}/tests/cuda/shim"]
SOURCES = {  # with the file that each becomes, and its flags; a Path is an earlier such file
    "1.0": {
        "plugin.c": ("opdock/plugins/plugin.so", ["-shared"]),
        "twice.cu": ("opdock/plugins/twice.so", ["-shared", *SHIM]),
        "adapter.c": ("opdock/adapters/adapter.so", ["-shared"]),
        "embedder.c": ("embedder", []),
    },
    "1.1": {
        "plugin.c": ("opdock/plugins/plugin.so", ["-shared"]),
        "variants.cu": ("cuda.o", ["-c", "-fno-exceptions", "-fno-threadsafe-statics", *SHIM]),
        "variants.c": ("opdock/plugins/variants.so", ["-shared", Path("cuda.o")]),
        "functions.cc": ("opdock/plugins/functions.so", ["-shared", "-std=c++17"]),
        "embedder.c": ("embedder", []),
    },
}
each_release = pytest.mark.parametrize("release", DIGESTS)


def build_programs(release, folder, build, headers, sources=None):
    for source in sources or SOURCES[release]:
        target, flags = SOURCES[release][source]
        (folder / target).parent.mkdir(parents=True, exist_ok=True)
        flags = [folder / flag if isinstance(flag, Path) else flag for flag in flags]
        flags += ["-fPIC", "-fvisibility=hidden", HERE / release / source, "-o", folder / target]
        flags += [f"-L{build}/host", "-lopdock"] if source == "embedder.c" else []
        compile_with("cc" if source.endswith(".c") else "c++", *flags, headers=headers)
    return folder


def run_programs(folder, build, library=None):
    """With copies of the library and its worker beside the plugins, and the simulated driver."""
    shutil.copy(library or build / "host/libopdock.so.1", folder)
    shutil.copy(build / "host/opdock/opdock-worker", folder / "opdock")
    settings = {**os.environ, "LD_LIBRARY_PATH": f"{folder}:{build}/tests/cuda/simulated"}
    settings.pop("OPDOCK_PLUGIN_PATH", None)
    return subprocess.run(
        "./embedder", cwd=folder, env=settings, capture_output=True, text=True, timeout=60
    )


def assert_sound(release, done):
    expected = 0, f"all is as ABI {release} promised\n", ""
    assert (done.returncode, done.stdout, done.stderr) == expected


@pytest.fixture(scope="module")
def programs(tmp_path_factory, build):
    """Gives the folder of a release's programs, built with its own headers."""
    return functools.cache(
        lambda release: build_programs(
            release, tmp_path_factory.mktemp("frozen"), build, HERE / release
        )
    )


@functools.cache
def promised(release):
    return measure(HERE / release)


@each_release
def test_the_frozen_files_are_as_they_were_released(release):
    """If another test here fails, mend the host. Plugins that are out there cannot be edited."""
    digest = hashlib.sha256()
    for file in sorted(path for path in (HERE / release).rglob("*") if path.is_file()):
        digest.update(f"{file.relative_to(HERE / release)}\0".encode() + file.read_bytes())
    assert digest.hexdigest() == DIGESTS[release]


@each_release
def test_the_record_has_all_that_was_promised(release):
    assert breaks(parse(RECORD.read_text()), promised(release)) == []


def test_the_library_keeps_its_soname_and_symbol_versions(build, exports):
    section = subprocess.check_output(["readelf", "-d", build / "host/libopdock.so"], text=True)
    assert re.findall(r"SONAME.*\[(.*)\]", section) == ["libopdock.so.1"]
    earlier = set()
    for release in DIGESTS:
        added = {name for name in promised(release) if name.startswith("opdock_")} - earlier
        assert {name for name in exports if exports[name] == f"OPDOCK_{release}"} == added
        earlier |= added


@each_release
def test_the_programs_run_on_todays_library(release, programs, build):
    assert_sound(release, run_programs(programs(release), build))


@each_release
def test_they_run_on_a_library_in_which_every_struct_has_grown(
    release, programs, build, headers, hosts
):
    library = headers["newer"] / "libopdock.so.1"
    assert_sound(release, run_programs(programs(release), build, library))


@each_release
def test_their_source_still_builds_with_todays_headers(release, tmp_path, build):
    assert_sound(release, run_programs(build_programs(release, tmp_path, build, ROOT), build))


@pytest.mark.parametrize(
    ("program", "old", "new"),
    [
        ("1.0/plugin.c", r"(    uint32_t num_inputs;\n)(    uint32_t num_outputs;\n)", r"\2\1"),
        ("1.0/plugin.c", r"(OpdockHook inferType;)(\s+)(OpdockHook inferSType;)", r"\3\2\1"),
        ("1.0/plugin.c", r"(?=    void \*\(\*alloc_gpu\))", "void *inserted;"),
        ("1.0/plugin.c", "OPDOCK_ARG_UNREAD 0x40U", "OPDOCK_ARG_UNREAD 0x2U"),
        ("1.0/embedder.c", r"(    const void \*rows;\n)(    const void \*columns;\n)", r"\2\1"),
        ("1.1/plugin.c", r"(int64_t longest_line;)\s+(int64_t longest_cross_line;)", r"\2\1"),
        ("1.1/embedder.c", r"(int64_t value;)\s+(int64_t limit;)", r"\2\1"),
    ],
)
def test_they_notice_a_break(programs, build, tmp_path, program, old, new):
    """Editing their side of the contract is the same as editing the library's, and quicker."""
    release, source = program.split("/")
    edited = shutil.copytree(HERE / release, tmp_path / "headers")
    for file in edited.glob("opdock/*.h"):
        file.write_text(re.sub(old, new, file.read_text()))
    folder = shutil.copytree(programs(release), tmp_path / "run")
    build_programs(release, folder, build, edited, [source])
    assert run_programs(folder, build).returncode != 0


# ---- They leave nothing out ---------------------------------------------------------------------


@pytest.fixture(scope="module")
def contract(layout):
    """Today's headers, so that nothing joins a released minor. Those of a later one are open."""
    return ROOT if f"1.{layout['OPDOCK_ABI_MINOR']}" == LATEST else HERE / LATEST


def names_in(files):
    pattern = r"\b(?:opdock_|OPDOCK_|Opdock|OpResource|MX)\w*"
    return {name for file in files for name in re.findall(pattern, code_of(file))}


def test_they_use_every_name(contract):
    files = [header(contract, "abi"), header(contract, "host"), *(HERE / LATEST).glob("opdock/*.*")]
    sources = [HERE / release / name for release in SOURCES for name in SOURCES[release]]
    unused = names_in(files) - names_in(sources)
    internal = {"OPDOCK_API", "opdock_def", "opdock_ruled_def", "opdock_status"}
    internal |= {"opdock_for_each_kernel", "opdock_ops", "opdock_declaration", "OpdockFunctions"}
    assert {name for name in unused if not re.search("_(|H|HPP|CUH)$", name)} == internal


def test_they_use_every_field_that_was_added(contract, layout, tmp_path):
    """Clang is told that each field is deprecated, and so reports each use."""
    fields = [name for name in (layout if contract == ROOT else promised(LATEST)) if "." in name]

    def mark(struct):
        marks = (name for name in fields if name.startswith(f"{struct[1]}."))
        return re.sub(";", lambda _: f' __attribute__((deprecated("{next(marks)}")));', struct[0])

    shutil.copytree(HERE / LATEST / "opdock", tmp_path / "opdock")
    for part in "abi", "host":
        code = code_of(header(contract, part))
        header(tmp_path, part).write_text(re.sub(r"struct (\w+) \{.*?\}", mark, code, flags=re.S))
    sources = [HERE / LATEST / "plugin.c", HERE / LATEST / "embedder.c"]
    warnings = compile_with("clang", "-fsyntax-only", *sources, headers=tmp_path)
    used = set(re.findall(r"\.c:\d+:\d+: warning: .* is deprecated: (\S+)", warnings))
    added = set(fields) - set(promised(PREVIOUS))
    assert added - used == {name for name in added if name.endswith(".reserved")}
