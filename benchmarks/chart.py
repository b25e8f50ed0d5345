"""Draws every result's ratio as a bar on a logarithmic scale, in SVG."""

import html
import math
from collections.abc import Sequence

from .harness import NO_RIGHT_PEER, Result

CHARACTER, DOUBLING, LINE, MARGIN = 8, 90, 18, 50  # in pixels
FASTER, SLOWER = "#3b76b5", "#c2571a"


def figure_of(result: Result) -> str:
    if result.ratio:
        return f"{result.ratio:.2f}"
    return "the peer is off" if result.failure == NO_RIGHT_PEER else "failed"


def draw(title: str, results: Sequence[Result]) -> str:
    several = len({result.device for result in results}) > 1
    rows = sorted(
        (
            (result.ratio or 0, result.name + f" on {result.device}" * several, figure_of(result))
            for result in results
        ),
        reverse=True,
    )
    lengths = [round(DOUBLING * math.log2(ratio)) if ratio else 0 for ratio, _, _ in rows]
    label = CHARACTER * max(len(name) for _, name, _ in rows)
    axis = label + MARGIN - min(0, *lengths)
    width = max(axis + max(0, *lengths) + MARGIN, CHARACTER * len(title) + MARGIN)
    bottom = LINE * (len(rows) + 2)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{bottom + LINE}" '
        'font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="8" y="{LINE}" font-weight="bold">{html.escape(title)}</text>',
    ]
    for number, ((_, name, figure), length) in enumerate(zip(rows, lengths, strict=True), 2):
        top = LINE * number
        parts += [
            f'<text x="{label}" y="{top + 6}" text-anchor="end">{html.escape(name)}</text>',
            f'<rect x="{axis + min(length, 0)}" y="{top - 5}" width="{abs(length)}" height="13" '
            f'fill="{SLOWER if length < 0 else FASTER}"/>',
            f'<text x="{axis + max(length, 0) + 5}" y="{top + 6}">{figure}</text>',
        ]
    parts += [
        f'<path d="M{axis} {LINE + 8}V{bottom - 6}" stroke="#222" stroke-dasharray="3"/>',
        f'<text x="{axis}" y="{bottom + 8}" text-anchor="middle">the peer</text>',
    ]
    return "\n".join([*parts, "</svg>\n"])
