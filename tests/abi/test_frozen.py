"""What was built for ABI 1.0 still runs. The folder 1.0 has its headers, and programs that use all
of them and check every result."""

import hashlib
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from abi_headers import compile_with
from abi_record import RECORD, ROOT, breaks, measure, parse

FROZEN = Path(__file__).parent / "1.0"
DIGEST = "75b0737a75afb85a993f253be741687515ad6f3bd8efd17fd48c5996b6e62a03"
SHIM = ["-x", "c++", "-std=c++20", f"-I{ROOT}/tests/cuda/shim"]
SOURCES = {  # with the file that each becomes, and its flags
    "plugin.c": ("opdock/plugins/plugin.so", ["-shared"]),
    "twice.cu": ("opdock/plugins/twice.so", ["-shared", *SHIM]),
    "adapter.c": ("opdock/adapters/adapter.so", ["-shared"]),
    "embedder.c": ("embedder", []),
}


def build_programs(folder, build, headers, sources=SOURCES):
    for source in sources:
        target, flags = SOURCES[source]
        (folder / target).parent.mkdir(parents=True, exist_ok=True)
        flags = [*flags, "-fPIC", "-fvisibility=hidden", FROZEN / source, "-o", folder / target]
        flags += [f"-L{build}/host", "-lopdock"] if source == "embedder.c" else []
        compile_with("c++" if source.endswith(".cu") else "cc", *flags, headers=headers)
    return folder


def run_programs(folder, build, library=None):
    """With a copy of the library beside the plugins, and the simulated driver."""
    shutil.copy(library or build / "host/libopdock.so.1", folder)
    settings = {**os.environ, "LD_LIBRARY_PATH": f"{folder}:{build}/tests/cuda/simulated"}
    settings.pop("OPDOCK_PLUGIN_PATH", None)
    return subprocess.run(
        "./embedder", cwd=folder, env=settings, capture_output=True, text=True, timeout=60
    )


def assert_sound(done):
    assert (done.returncode, done.stdout, done.stderr) == (0, "all is as ABI 1.0 promised\n", "")


@pytest.fixture(scope="module")
def programs(tmp_path_factory, build):
    return build_programs(tmp_path_factory.mktemp("frozen"), build, FROZEN)


@pytest.fixture(scope="module")
def promised():
    return measure(FROZEN)


def test_the_frozen_files_are_as_they_were_released():
    """If another test here fails, mend the host. Plugins that are out there cannot be edited."""
    digest = hashlib.sha256()
    for file in sorted(path for path in FROZEN.rglob("*") if path.is_file()):
        digest.update(f"{file.relative_to(FROZEN)}\0".encode() + file.read_bytes())
    assert digest.hexdigest() == DIGEST


def test_the_record_has_all_that_was_promised(promised):
    assert breaks(parse(RECORD.read_text()), promised) == []


def test_the_library_keeps_its_soname_and_symbol_version(build, promised, exports):
    section = subprocess.check_output(["readelf", "-d", build / "host/libopdock.so"], text=True)
    assert re.findall(r"SONAME.*\[(.*)\]", section) == ["libopdock.so.1"]
    assert {name for name, version in exports.items() if version == "OPDOCK_1.0"} == {
        name for name in promised if name.startswith("opdock_")
    }


def test_the_programs_run_on_todays_library(programs, build):
    assert_sound(run_programs(programs, build))


def test_they_run_on_a_library_in_which_every_struct_has_grown(programs, build, headers, hosts):
    assert_sound(run_programs(programs, build, headers["newer"] / "libopdock.so.1"))


def test_their_source_still_builds_with_todays_headers(tmp_path, build):
    assert_sound(run_programs(build_programs(tmp_path, build, ROOT), build))


@pytest.mark.parametrize(
    ("source", "old", "new"),
    [
        ("plugin.c", r"(    uint32_t num_inputs;\n)(    uint32_t num_outputs;\n)", r"\2\1"),
        ("plugin.c", r"(OpdockHook inferType;)(\s+)(OpdockHook inferSType;)", r"\3\2\1"),
        ("plugin.c", r"(?=    void \*\(\*alloc_gpu\))", "void *inserted;"),
        ("plugin.c", "OPDOCK_ARG_UNREAD 0x40U", "OPDOCK_ARG_UNREAD 0x2U"),
        ("embedder.c", r"(    const void \*rows;\n)(    const void \*columns;\n)", r"\2\1"),
    ],
)
def test_they_notice_a_break(programs, build, tmp_path, source, old, new):
    """Editing their side of the contract is the same as editing the library's, and quicker."""
    edited = shutil.copytree(FROZEN, tmp_path / "headers")
    for file in edited.glob("opdock/*.h"):
        file.write_text(re.sub(old, new, file.read_text()))
    folder = build_programs(shutil.copytree(programs, tmp_path / "run"), build, edited, [source])
    assert run_programs(folder, build).returncode != 0
