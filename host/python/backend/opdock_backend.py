"""meson-python, with the wheel tagged for the limited API that the extension is compiled against.

meson-python tags it for the Python that happens to run the build, and older ones would refuse it.
Its own option for the limited API refuses a free-threaded Python, where the extension does without.
"""

import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import Any

import mesonpy
from mesonpy import (
    build_editable,
    build_sdist,
    get_requires_for_build_editable,
    get_requires_for_build_sdist,
    get_requires_for_build_wheel,
)

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_editable",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
]


def build_wheel(wheel_directory: str, *arguments: Any, **keywords: Any) -> str:
    wheel = Path(wheel_directory, mesonpy.build_wheel(wheel_directory, *arguments, **keywords))
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        return wheel.name
    tags = ["--python-tag=cp310", "--abi-tag=abi3"]
    retag = [sys.executable, "-m", "wheel", "tags", *tags, "--remove", str(wheel)]
    return subprocess.check_output(retag, text=True).strip()
