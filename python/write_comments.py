"""Collects the comments on the functions of the public headers, which become Python's docstrings.

The build runs it.
"""

import pprint
import re
import sys
from collections.abc import Iterator
from pathlib import Path

TOKENS = re.compile(
    r"""
    ^(?:namespace|class)\ (?!lazy)(?P<opened>[\w:]+).*\{$
    | ^(?P<closed>\}\ \ //\ namespace|\};)
    | ^(?P<struct>struct|enum)\ [^;\n]*\{(?:\ +//.*)?$
    | X\((?P<listed>\w+)\)\ /\*\ (?P<note>.*?)\ \*/
    | (?P<comment>(?:^\ *///.*\n)+|^\ */\*.*\n)
      (?:\ *(?:template|requires)\ .*\n)*
      \ *(?!struct|class|using|enum)[\w:<>&,\ ]+[\ &](?P<declared>\w+)(?:\#\#suffix)?\(
    """,
    re.MULTILINE | re.VERBOSE,
)
MARKS = re.compile(r"^ *(/// ?|/\* )| \*/ *\\$", re.MULTILINE)


def comments_in(header: str) -> Iterator[tuple[str, str]]:
    """By names such as `linalg.svd` and `Tensor.item`."""
    scopes: list[str] = []
    for token in TOKENS.finditer(header):
        if token["opened"] or token["struct"]:
            scopes.append(token["opened"] or token["struct"])
        elif token["closed"]:
            scopes.pop()
        else:
            path = [*"::".join(scopes).split("::")[1:], token["listed"] or token["declared"]]
            yield ".".join(path), token["note"] or MARKS.sub("", token["comment"]).strip()


def main(output: Path, headers: list[Path]) -> None:
    comments: dict[str, str] = {}
    for header in headers:
        for name, text in comments_in(header.read_text(encoding="utf-8")):
            comments[name] = f"{comments[name]}\n{text}" if name in comments else text
    output.parent.mkdir(parents=True, exist_ok=True)
    output.write_text(f"COMMENTS = {pprint.pformat(comments)}\n", encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]), [Path(name) for name in sys.argv[2:]])
