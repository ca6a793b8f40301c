"""Adds to a wheel the notices of the libraries that it bundles, from their conda packages.

Usage: notices.py WHEEL CONDA_PREFIX
"""

import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

INTRODUCTION = """\
This wheel holds these libraries, as conda-forge built them. Each one's licence is in the folder of
its package's name. The source of each is at its home page, and in that package's recipe.

Only the `opdock` command loads the libraries in opdock.libs, and you may replace them there.
libcudart_static.a, if it is listed, is linked into the plugins.
"""


def bundled(tree: Path) -> list[str]:
    """The libraries' file names, without the digests that auditwheel has put into them."""
    names = [re.sub(r"-[0-9a-f]{8}\.", ".", each.name) for each in tree.glob("opdock.libs/*")]
    plugins = tree.glob("opdock/lib/opdock/plugins/*.so")
    has_cuda = any(b".nv_fatbin" in each.read_bytes() for each in plugins)
    return sorted(names) + ["libcudart_static.a"] * has_cuda


def package_of(library: str, prefix: Path) -> Any:
    path = (prefix / "lib" / library).resolve(strict=True).relative_to(prefix.resolve())
    packages = (json.loads(each.read_text()) for each in prefix.glob("conda-meta/*.json"))
    (package,) = (each for each in packages if str(path) in each["files"])
    return package


def facts_of(package: Any) -> Path:
    return Path(package["extracted_package_dir"], "info")


def write_notices(tree: Path, prefix: Path) -> None:
    (metadata,) = tree.glob("*.dist-info")
    folder = metadata / "licenses"
    paragraphs = [INTRODUCTION]
    for library in bundled(tree):
        package = package_of(library, prefix)
        facts = facts_of(package)
        shutil.copytree(facts / "licenses", folder / package["name"])
        paragraphs.append(
            f"{library}\n"
            f"  Package: {package['name']} {package['version']} {package['build']}\n"
            f"  Licence: {package['license']}\n"
            f"  Home:    {json.loads((facts / 'about.json').read_text())['home']}\n"
        )
    # libelf's licence only adds to the GPL, so both texts must come with it. readline has that one.
    gpl = facts_of(package_of("libreadline.so", prefix)) / "licenses" / "COPYING"
    shutil.copy(gpl, folder / "elfutils")
    (folder / "BUNDLED.txt").write_text("\n".join(paragraphs))


def main(wheel: Path, prefix: Path) -> None:
    tool = [sys.executable, "-m", "wheel"]
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.check_output([*tool, "unpack", f"--dest={scratch}", str(wheel)])
        (tree,) = Path(scratch).iterdir()
        write_notices(tree, prefix)
        subprocess.check_output([*tool, "pack", f"--dest-dir={wheel.parent}", str(tree)])


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
