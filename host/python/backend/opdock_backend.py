"""meson-python, with the wheel tagged for the limited API that the extension is compiled against.

meson-python tags it for the Python that happens to run the build, and older ones would refuse it.
"""

import subprocess
import sys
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
    retag = [sys.executable, "-m", "wheel", "tags", "--python-tag=cp310", "--remove", str(wheel)]
    return subprocess.check_output(retag, text=True).strip()
