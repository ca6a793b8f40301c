"""The code that a page of the manual shows."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), flags=re.S | re.M)


def promised_output(source):
    """What the comments after its calls of print() say."""
    lines = re.findall(r"^print\(.*\)  # (.*\n)", source, flags=re.M)
    assert lines, source
    return "".join(lines)
