"""Draws the ratios in the CPU tables of docs/performance.md as docs/images/cpu.svg."""

import html
from pathlib import Path

DOCS = Path(__file__).resolve().parents[1] / "docs"
CHART = DOCS / "images" / "cpu.svg"
LABEL, UNIT, LINE = 190, 80, 18  # in pixels


def ratios(page: str) -> list[tuple[str, float]]:
    section = page.split("\n## CPU\n")[1].split("\n## ")[0]
    found, column = [], None
    for line in section.splitlines():
        cells = [cell.strip() for cell in line.split("|")[1:-1]]
        if not cells or "Ratio" in cells:
            column = cells.index("Ratio") if cells else None
        elif column is not None and cells[column] != "---":
            found.append((cells[0].split(":")[0].replace("`", ""), float(cells[column])))
    return found


def draw(page: str) -> str:
    rows = ratios(page)
    width = LABEL + round(UNIT * max(ratio for _, ratio in rows)) + 50
    bottom = LINE * (len(rows) + 2)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{bottom + LINE}" '
        'font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{LABEL}" y="{LINE}" font-weight="bold">Times as fast as the best peer</text>',
    ]
    for number, (name, ratio) in enumerate(rows, 2):
        top, length = LINE * number, round(UNIT * ratio)
        parts += [
            f'<text x="{LABEL - 8}" y="{top + 6}" text-anchor="end">{html.escape(name)}</text>',
            f'<rect x="{LABEL}" y="{top - 5}" width="{length}" height="13" fill="#3b76b5"/>',
            f'<text x="{LABEL + max(length, UNIT) + 5}" y="{top + 6}">{ratio:.2f}</text>',
        ]
    parts += [
        f'<path d="M{LABEL + UNIT} {LINE + 8}V{bottom - 6}" stroke="#222" stroke-dasharray="3"/>',
        f'<text x="{LABEL + UNIT}" y="{bottom + 8}" text-anchor="middle">the peer</text>',
    ]
    return "\n".join([*parts, "</svg>\n"])


if __name__ == "__main__":
    CHART.write_text(draw((DOCS / "performance.md").read_text()))
