"""A folder includes only from itself and those before it, and only kernels/ sees MLIR and LLVM."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
FOLDERS = (
    "base",
    "backends",
    "executor",
    "runtime",
    "contracts",
    "ir",
    "passes",
    "kernels",
    "planner",
    "lazy",
    "ops",
    "formats",
    "api",
    "tools",
)
# Headers and prefixes that stand for a folder of another name.
ALIASES = {
    "turnout/runtime.h": "runtime",
    "turnout/model.h": "api",
    "turnout/optim.h": "api",
    "turnout/turnout.h": "api",
    "turnout": "lazy",
}
COMPILER_PREFIXES = {"mlir", "mlir-c", "llvm", "llvm-c"}
SUFFIXES = {".h", ".cpp", ".cu", ".inc"}
INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)


def is_allowed(folder, header):
    parts = header.split("/")
    prefix = ALIASES.get(header) or ALIASES.get(parts[0], parts[0])
    if ".." in parts:
        return False
    if prefix in COMPILER_PREFIXES:
        return folder == "kernels"
    if folder == "tests":
        return True
    return prefix not in (*FOLDERS[FOLDERS.index(folder) + 1 :], "tests")


def includes_under(root):
    return [
        (folder, str(path.relative_to(root)), header)
        for folder in (*FOLDERS, "tests")
        for path in sorted((root / folder).rglob("*"))
        if path.suffix in SUFFIXES
        for header in INCLUDE.findall(path.read_text())
    ]


def violations(root):
    return [
        f"{path} includes {header}"
        for folder, path, header in includes_under(root)
        if not is_allowed(folder, header)
    ]


def test_source_keeps_the_direction():
    assert includes_under(ROOT)
    assert violations(ROOT) == []


@pytest.mark.parametrize(
    ("path", "header", "count"),
    [
        ("ir/graph.h", '"base/size.h"', 0),
        ("ir/graph.cpp", '"ir/graph.h"', 0),
        ("kernels/cpu/lower.cpp", "<mlir/IR/Builders.h>", 0),
        ("backends/cpu/device.cpp", '"ir/graph.h"', 1),
        ("base/size.h", '"../ir/graph.h"', 1),
        ("planner/plan.cpp", "<turnout/turnout.h>", 1),
        ("planner/plan.cpp", "<llvm/ADT/StringRef.h>", 1),
        ("runtime/c_api.cpp", '"turnout/runtime.h"', 0),
        ("runtime/c_api.cpp", '"turnout/tensor.h"', 1),
        ("executor/plan.cpp", '"contracts/contract.h"', 1),
        ("tools/main.cpp", '"tests/cases.h"', 1),
    ],
)
def test_rule_on_one_include(tmp_path, path, header, count):
    source = tmp_path / path
    source.parent.mkdir(parents=True)
    source.write_text(f"#pragma once\n#include {header}\n")
    assert len(violations(tmp_path)) == count
