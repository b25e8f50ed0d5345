"""Runs the manual's examples and checks its links. See docs/internals/testing.md."""

import contextlib
import fnmatch
import functools
import glob
import io
import json
import os
import re
import shutil
import subprocess
import sys
import traceback
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("TURNOUT", ROOT / "build" / "turnout")).resolve().parent
PAGES = [
    ROOT / "README.md",
    *sorted(ROOT.glob("docs/**/*.md")),
    *sorted(ROOT.glob("examples/**/README.md")),
]
SOURCE_FOLDERS = [
    *("api", "backends", "base", "benchmarks", "cmake", "contracts", "examples", "executor"),
    *("formats", "ir", "kernels", "lazy", "ops", "passes", "planner", "python", "runtime"),
    *("tests", "tools"),
]
# Copies, so that an example that writes a file cannot change the checkout.
COPIED_FOLDERS = ["api/include", "base", "examples", "ir", "passes"]

FENCE = re.compile(
    r"^(?:<!-- not run: (?P<reason>[^\n]+) -->\n)?```(?P<language>\w*)\n(?P<code>.*?)^```$"
    r"(?:\n\n```output\n(?P<output>.*?)^```$)?",
    re.MULTILINE | re.DOTALL,
)
FILE_CHECKS = {
    "c": "cc -fsyntax-only -Wall -Werror -Iapi/include {}",
    "cpp": "c++ -std=c++20 -fsyntax-only -I. -Iapi/include {}",
    "tir": "turnout compare {} --device cpu",
    "toml": "turnout contracts --contracts $(dirname {})",
}


@dataclass(frozen=True)
class Example:
    page: Path
    line: int
    language: str
    code: str
    output: str | None
    reason: str | None  # why it is not run


def examples_of(page):
    text = page.read_text()
    return [
        Example(page, text.count("\n", 0, found.start("code")), **found.groupdict())
        for found in FENCE.finditer(text)
        if found["language"] != "text"
    ]


def shell(script):
    done = subprocess.run(
        ["bash", "-euo", "pipefail", "-c", script],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, f"exit status {done.returncode}\n{done.stdout}{done.stderr}"
    return done.stdout


def run(example, variables, later):
    """Returns what the example prints."""
    if example.language == "sh":
        return shell(example.code)
    if example.language == "python":
        code = compile("\n" * example.line + example.code, example.page, "exec")
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(code, variables)
        return printed.getvalue()
    assert example.language in FILE_CHECKS, f"cannot run the language '{example.language}'"
    named = re.match(r"(?:#|//) (\w[\w/]*\.\w+)\n", example.code)
    assert named, "the first line must be a comment with the file's name"
    path = Path(named[1])
    path.parent.mkdir(exist_ok=True)
    path.write_text(example.code)
    # Compiling C++ takes seconds, so it is left to a command that does it anyway.
    if example.language == "cpp" and any(f" {path} " in other.code for other in later):
        return ""
    return shell(FILE_CHECKS[example.language].format(path))


def shows(output, printed):
    """`...` stands for any text, and white space counts as one space."""
    pattern = "*".join(glob.escape(" ".join(part.split())) for part in output.split("..."))
    return fnmatch.fnmatchcase(" ".join(printed.split()), pattern)


def run_page(page):
    """Runs the examples in order, and gives each one's line with its failure or with None."""
    examples = [example for example in examples_of(page) if not example.reason]
    variables = {"__name__": "__main__"}
    for position, example in enumerate(examples):
        try:
            printed = run(example, variables, examples[position + 1 :])
            assert shows(example.output or "...", printed), f"it printed:\n{printed}"
        except Exception:
            yield example.line, traceback.format_exc()
        else:
            yield example.line, None


@pytest.fixture(scope="module")
def failures_of(tmp_path_factory):
    """Each page runs once, in a process and a folder of its own."""
    environment = os.environ | {
        "PATH": f"{BUILD}:{Path(sys.executable).parent}:{os.environ['PATH']}",
        "PYTHONPATH": str(BUILD / "python"),
        "TURNOUT_CACHE_DIR": str(tmp_path_factory.mktemp("cache")),
    }

    @functools.cache
    def failures(page):
        folder = tmp_path_factory.mktemp(page.stem)
        for name in COPIED_FOLDERS:
            shutil.copytree(ROOT / name, folder / name)
        (folder / "build").symlink_to(BUILD)
        # Unlike subprocess's own limit, this one also ends the programs that the page started.
        command = ["timeout", "120", sys.executable, __file__, page]
        done = subprocess.run(command, cwd=folder, env=environment, check=False)
        if done.returncode != 0:
            return {example.line: f"the page ended: {done}" for example in examples_of(page)}
        return dict(json.loads((folder / "failures.json").read_text()))

    return failures


def name_of(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize(
    "example",
    [example for page in PAGES for example in examples_of(page)],
    ids=lambda example: f"{name_of(example.page)}:{example.line}",
)
def test_example(example, failures_of):
    if example.reason:
        pytest.skip(f"{name_of(example.page)}:{example.line} {example.reason}")
    failure = failures_of(example.page)[example.line]
    assert failure is None, failure


def prose_of(page):
    return FENCE.sub("", page.read_text())


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links_of(page):
    """Gives each relative link as it is written, with its file and its anchor."""
    for link in re.findall(r"\]\((?!https?:)([^)]*)\)", re.sub(r"`[^`]*`", "", prose_of(page))):
        path, _, anchor = link.partition("#")
        yield link, (page.parent / path).resolve() if path else page, anchor


def broken_links(page):
    return [
        link
        for link, target, anchor in links_of(page)
        if not target.exists() or (anchor and anchor not in anchors_of(target))
    ]


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_resolve(page):
    assert broken_links(page) == []


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_named_source_files_exist(page):
    paths = re.findall(rf"`((?:{'|'.join(SOURCE_FOLDERS)})/[\w/.*]*)`", prose_of(page))
    assert [path for path in paths if not any(ROOT.glob(path))] == []


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_no_code_escapes_the_examples(page):
    assert re.findall(r"\n\n    .*|```.*|<!-- not run.*", prose_of(page)) == []


def test_the_readme_lists_every_page():
    listed = {target for _, target, _ in links_of(ROOT / "README.md")}
    assert set(ROOT.glob("docs/**/*.md")) - listed == set()


def test_the_pages_that_the_sources_name_exist():
    missing = [
        (name_of(source), page)
        for folder in SOURCE_FOLDERS
        for source in (ROOT / folder).rglob("*")
        if source.suffix in {".cmake", ".cpp", ".h", ".py", ".toml"}
        for page in re.findall(r"\bdocs/[\w/-]+\.md", source.read_text())
        if not (ROOT / page).exists()
    ]
    assert missing == []


def test_a_wrong_page_fails(tmp_path, failures_of):
    blocks = [
        ("sh", "echo 1 2 3\n```\n\n```output\n1 ... 3", None),
        ("sh", "echo 1 2 3\n```\n\n```output\n1 2", "it printed"),
        ("sh", "false | cat\ntrue", "exit status 1"),
        ("python", "print(2)\n```\n\n```output\n3", "it printed"),
        ("python", "import turnout\nturnout.absent", "no attribute"),
        ("tir", "# a.tir\nturnout 1 graph { %x = absent() }", "absent"),
        ("toml", "# a/a.toml\nversion = 1\nabsent = 1", "a.toml"),
        ("c", "// a.c\nint x = absent;", "absent"),
        ("cpp", "// a.cpp\nint x = absent;", "absent"),
        ("cpp", "int x;", "the file's name"),
        ("", "true", "cannot run"),
    ]
    page = tmp_path / "wrong.md"
    page.write_text(
        "# A `b`\n\n[1](#a-b) [2](#c) [3](absent.md)\n\n"
        + "".join(f"```{language}\n{code}\n```\n\n" for language, code, _ in blocks)
    )
    assert broken_links(page) == ["#c", "absent.md"]
    for (_, _, expected), failure in zip(blocks, failures_of(page).values(), strict=True):
        assert expected in failure.rpartition("Error: ")[2] if expected else failure is None


if __name__ == "__main__":
    Path("failures.json").write_text(json.dumps(list(run_page(Path(sys.argv[1])))))
