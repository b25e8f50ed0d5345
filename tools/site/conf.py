"""Sphinx's settings for the manual's site, which `./dev docs` builds.

The source folder is the checkout's root, so that a relative link means what it does in the tree.
"""

import re
import shutil
import sys
from pathlib import Path
from typing import Any

from pygments.lexers.special import TextLexer
from sphinx.application import Sphinx

ROOT = Path(__file__).resolve().parents[2]

# A pattern adds the pages that no earlier entry has named, so a new page needs no edit here.
NAVIGATION = {
    "Guides": """
        docs/onnx-runtime docs/pytorch docs/compiling docs/language-models docs/lazy-arrays
        docs/training docs/derivatives docs/planner docs/numerics docs/formats docs/inspection
        docs/contracts docs/*.md docs/architecture docs/glossary
    """,
    "Reference": """
        docs/reference/install docs/reference/command-line docs/reference/python
        docs/reference/api/index docs/reference/cpp docs/reference/c-api docs/reference/*.md
        CHANGELOG
    """,
    "For contributors": "docs/internals/compiler docs/internals/*.md",
}

project = html_title = "Turnout"
extensions = ["myst_parser", "sphinx.ext.autodoc"]
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/**"]
# Otherwise Sphinx walks through them, though it takes nothing from there.
exclude_patterns = ["build*", ".*"]
myst_heading_anchors = 4
# It would turn the two hyphens of a flag into a dash.
smartquotes = False

html_theme = "furo"
html_show_copyright = False
html_copy_source = False

# Docstrings mark code with single backticks.
default_role = "code"
autodoc_default_options = {"members": True, "undoc-members": True, "imported-members": True}
# The base classes from other packages have docstrings in other formats.
autodoc_inherit_docstrings = False
autodoc_mock_imports = ["functorch", "torch"]
# These call PyTorch as they are imported, which its mock cannot answer.
autodoc_mock_imports += ["turnout.torch._plan", "turnout.torch.lowerings"]
add_module_names = False
python_use_unqualified_type_names = True


def pages_of(entries: list[str]) -> list[str]:
    pages = []
    for entry in entries:
        if "*" in entry:
            found = (str(path.relative_to(ROOT).with_suffix("")) for path in ROOT.glob(entry))
            pages += sorted(set(found) - set(entries))
        else:
            pages.append(entry)
    return pages


def add_navigation(app: Sphinx, page: str, source: list[str]) -> None:
    """Here and not in the README, where it would show as a block of code."""
    if page == root_doc:
        for caption, entries in NAVIGATION.items():
            pages = "\n".join(pages_of(entries.split()))
            source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{pages}\n```\n"


def skip_member(app: Sphinx, kind: str, name: str, member: Any, *_: Any) -> bool | None:
    """True leaves a member out, and None leaves the choice to Sphinx."""
    package = sys.modules["turnout"]
    # Every annotation `bool` would link to the element type of that name.
    if isinstance(member, package.DType):
        return True
    if kind != "module" or app.env.docname.endswith("/turnout"):
        return None
    # What a submodule imports for its own use, such as `Any` and `Tensor`.
    is_foreign = not getattr(member, "__module__", "").startswith("turnout")
    return True if is_foreign or member is getattr(package, name, None) else None


def list_options(app: Sphinx, kind: str, name: str, member: Any, _: Any, lines: list[str]) -> None:
    """Indented lines of `keyword: meaning` would run together as one paragraph."""
    lines[:] = [re.sub(r"^    (\w+): ", r"    - `\1`: ", line) for line in lines]


def add_index(app: Sphinx, error: Exception | None) -> None:
    if error is None:
        shutil.copy(app.outdir / f"{root_doc}.html", app.outdir / "index.html")


def setup(app: Sphinx) -> None:
    for language in ("output", "tir"):
        app.add_lexer(language, TextLexer)
    app.connect("source-read", add_navigation)
    app.connect("autodoc-skip-member", skip_member)
    app.connect("autodoc-process-docstring", list_options)
    app.connect("build-finished", add_index)
