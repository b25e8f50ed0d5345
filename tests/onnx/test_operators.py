"""Compares every operator with ONNX Runtime, on every backend."""

import re

import pytest
from onnx_harness import ROOT, assert_same, build, run_onnx_runtime
from operator_cases import FAMILIES


@pytest.mark.parametrize("symbolic", [False, True], ids=["static", "symbolic"])
@pytest.mark.parametrize("name", FAMILIES)
def test_family_matches_onnx_runtime(turnout, name, symbolic):
    opset, inputs, axes, text = FAMILIES[name]
    model = build(opset, inputs, axes if symbolic else {}, text)
    assert_same(turnout.run(model, inputs), run_onnx_runtime(model, inputs))


def test_each_operator_is_tested_and_documented():
    sources = "".join(path.read_text() for path in (ROOT / "formats" / "onnx").glob("*.cpp"))
    supported = set(re.findall(r'^ +\{"([A-Z]\w+)", ', sources, re.MULTILINE))
    tested = {node.op_type for family in FAMILIES.values() for node in build(*family).graph.node}
    assert tested == supported
    assert supported <= set(re.findall(r"\w+", (ROOT / "docs" / "onnx.md").read_text()))
