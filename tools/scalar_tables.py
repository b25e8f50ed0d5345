"""Writes the rows of the manual that follow from ir/scalar_ops.h."""

import re
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# A name, then any of the columns before the cost, then the cost and the bound.
ROW = re.compile(r"^  X\((\w+), +(\d, +\w+, +)?[\w |]+, +\d+, +(\w+),", re.MULTILINE)
PLAIN_BOUNDS = re.compile(r"(?:^\| [a-z\d, ]+ \| \d+ \|\n)+", re.MULTILINE)
MATH_FUNCTIONS = re.compile(r"`[\w ]+`(?= \| \| elementwise math)")


def pages() -> Iterator[tuple[Path, str]]:
    rows = ROW.findall((ROOT / "ir" / "scalar_ops.h").read_text())

    path = ROOT / "docs" / "reference" / "numerics.md"
    text = path.read_text()
    # A bound with conditions has a row of its own, which is written by hand.
    qualified = re.findall(r"^\| (\w+) \| \d+[;, ][^|]", text, re.MULTILINE)
    plain = [(name, int(ulps)) for name, _, ulps in rows if ulps != "none"]
    table = ""
    for bound in sorted({ulps for _, ulps in plain}):
        if names := [name for name, ulps in plain if ulps == bound and name not in qualified]:
            table += f"| {', '.join(names)} | {bound} |\n"
    yield path, replace_once(PLAIN_BOUNDS, table, text)

    path = ROOT / "docs" / "reference" / "ir.md"
    functions = " ".join(name for name, operands, _ in rows if not operands)
    yield path, replace_once(MATH_FUNCTIONS, f"`{functions}`", path.read_text())


def replace_once(pattern: re.Pattern[str], replacement: str, text: str) -> str:
    result, count = pattern.subn(replacement, text)
    if count != 1:
        raise ValueError(f"expected one match of {pattern.pattern}, found {count}")
    return result


if __name__ == "__main__":
    for page, content in pages():
        page.write_text(content)
