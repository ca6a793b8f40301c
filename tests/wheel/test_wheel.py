"""What `tools/dev wheel` builds, and the source distribution. These need a package index."""

import importlib.util
import re
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import opdock
import pytest

ROOT = Path(__file__).resolve().parents[2]

pytestmark = [
    pytest.mark.skipif(not importlib.util.find_spec("uv"), reason="uv is not installed"),
    pytest.mark.xdist_group("wheel"),
]


@pytest.fixture(scope="module")
def wheel(manylinux_wheel):
    if not manylinux_wheel:
        pytest.skip("there is no micromamba for x86-64")
    with zipfile.ZipFile(manylinux_wheel) as archive:
        yield archive


def test_its_name_is_the_one_that_the_manual_gives(wheel):
    name = Path(wheel.filename).name
    assert name == f"opdock-{opdock.__version__}-cp310-abi3-manylinux_2_28_x86_64.whl"
    for page in "README.md", "docs/use/installing.md":
        assert f"pip install {name}" in (ROOT / page).read_text()


def test_each_bundled_library_has_its_licence(wheel):
    licences = zipfile.Path(wheel, f"opdock-{opdock.__version__}.dist-info/licenses/")
    packages = re.findall(r"Package: (\S+)", (licences / "BUNDLED.txt").read_text())
    assert len(packages) == len(list(zipfile.Path(wheel, "opdock.libs/").iterdir()))
    assert {"libarchive", "elfutils", "jansson"} <= set(packages)
    assert all(list((licences / package).iterdir()) for package in packages)
    assert "GNU GENERAL PUBLIC LICENSE" in (licences / "elfutils" / "COPYING").read_text()


def test_it_has_every_module_and_header(wheel):
    places = {"host/python/opdock": "opdock", "sdk/opdock": "opdock/include/opdock"}
    places |= {folder: "opdock/include/opdock" for folder in ("abi/opdock", "host/opdock")}
    wanted = {
        f"{place}/{path.relative_to(ROOT / folder)}"
        for folder, place in places.items()
        for path in (ROOT / folder).rglob("*.*")
        if path.suffix not in (".build", ".pyc")
    }
    wanted |= {"opdock/lib/cmake/opdock/opdockConfig.cmake", "opdock/lib/pkgconfig/opdock.pc"}
    assert wanted - set(wheel.namelist()) == set()


def test_the_source_distribution_has_every_file(tmp_path):
    words = [sys.executable, "-m", "uv", "build", "--sdist", "-o", tmp_path, ROOT]
    subprocess.run([*words, "-Csetup-args=-Dcuda=disabled"], check=True)
    with tarfile.open(tmp_path / f"opdock-{opdock.__version__}.tar.gz") as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    tracked = subprocess.check_output(["git", "ls-tree", "-r", "--name-only", "HEAD"], cwd=ROOT)
    assert set(tracked.decode().splitlines()) - names == set()
