"""Ratios as an SVG chart: a line for each kind of job, and on it a dot for each case."""

import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from html import escape

LEFT, RIGHT, TOP, LINE = 330, 720, 40, 19  # pixels
INK, GRID, FASTER, SLOWER = "#222", "#ddd", "#1b6ca8", "#d1610a"


def shapes(lines: Mapping[str, Sequence[float]]) -> Iterator[str]:
    exponents = [math.log2(ratio) for ratios in lines.values() for ratio in ratios]
    low, high = math.floor(min(-1, *exponents)), math.ceil(max(1, *exponents))
    bottom = TOP + LINE * len(lines)

    def across(ratio: float) -> int:
        return round(LEFT + (RIGHT - LEFT) * (math.log2(ratio) - low) / (high - low))

    def text(x: int, y: int, anchor: str, words: str) -> str:
        return f'<text x="{x}" y="{y + 4}" text-anchor="{anchor}">{escape(words)}</text>'

    yield text((LEFT + RIGHT) // 2, 12, "middle", "Times as fast as the fastest peer")
    for ratio in (2.0**exponent for exponent in range(low, high + 1)):
        yield text(across(ratio), TOP - 9, "middle", f"{ratio:g}")
        yield f'<path d="M{across(ratio)} {TOP}V{bottom}" stroke="{INK if ratio == 1 else GRID}"/>'
    for number, (title, ratios) in enumerate(lines.items()):
        y = TOP + LINE * number + LINE // 2
        yield text(LEFT - 12, y, "end", title)
        yield f'<path d="M{LEFT} {y}H{RIGHT}" stroke="{GRID}" stroke-dasharray="1 3"/>'
        for ratio in ratios:
            colour = FASTER if ratio >= 1 else SLOWER
            yield f'<circle cx="{across(ratio)}" cy="{y}" r="4" fill="{colour}" opacity=".55"/>'
        mean = across(statistics.geometric_mean(ratios))
        yield f'<path d="M{mean} {y - 7}v14" stroke="{INK}" stroke-width="2.5"/>'


def draw(lines: Mapping[str, Sequence[float]]) -> str:
    """The scale is logarithmic, and a bar marks each line's geometric mean."""
    size = f'width="{RIGHT + 20}" height="{TOP + LINE * len(lines) + 8}"'
    style = f'font-family="sans-serif" font-size="12" fill="{INK}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} {style}>'
    return "\n".join([head, f'<rect {size} fill="white"/>', *shapes(lines), "</svg>\n"])
