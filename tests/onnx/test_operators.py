"""Compares the basic operators with ONNX Runtime, and checks that no operator is left out."""

import re

import onnx
import pytest
from array_cases import ARRAY_FAMILIES, NEWER_FAMILIES
from classical_cases import CLASSICAL
from network_cases import NETWORK_FAMILIES
from onnx_harness import ROOT, assert_same, build, parse, run_onnx_runtime
from operator_cases import FAMILIES
from test_control_flow import MODELS

from tools import onnx_suite


@pytest.mark.parametrize("symbolic", [False, True], ids=["static", "symbolic"])
@pytest.mark.parametrize("name", FAMILIES)
def test_family_matches_onnx_runtime(turnout, name, symbolic):
    opset, inputs, axes, text = FAMILIES[name]
    model = build(opset, inputs, axes if symbolic else {}, text)
    assert_same(turnout.run(model, inputs), run_onnx_runtime(model, inputs))


def supported_operators():
    """The rows of the importer's tables, as in `Add` or `com.microsoft.FastGelu`."""
    sources = "".join(path.read_text() for path in (ROOT / "formats" / "onnx").rglob("*.cpp"))
    tables = "".join(re.findall(r"Family family\{.*?;", sources, re.DOTALL))
    return set(re.findall(r'\{"([\w.]+)",', tables))


def full_name(domain, name):
    return f"{domain}.{name}" if domain else name


def test_each_operator_is_tested():
    known = onnx_suite.known_failures()
    models = [case.model for case in onnx_suite.collect() if case.name not in known]
    models += [parse(text) for text, _ in MODELS.values()]
    for families in (FAMILIES, ARRAY_FAMILIES, NEWER_FAMILIES, NETWORK_FAMILIES):
        models += [build(*family) for family in families.values()]
    tested = {full_name(node.domain, node.op_type) for model in models for node in model.graph.node}
    # test_array_operators.py checks the distributions of these.
    tested |= {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike"}
    tested |= {"RandomUniform", "RandomUniformLike"}
    # test_block_weights.py and test_decoders.py compare these with ONNX Runtime.
    tested |= {"com.microsoft.MoE"}
    tested |= {"com.microsoft.DynamicQuantizeLSTM", "com.microsoft.MatMulBnb4"}
    # test_optimized_models.py has these.
    tested |= {"com.microsoft.NhwcMaxPool", "com.microsoft.QLinearConv"}
    tested |= {"MemcpyFromHost", "MemcpyToHost"}
    tested |= {f"ai.onnx.ml.{case.operator}" for case in CLASSICAL.values()}
    assert tested == supported_operators()


def test_each_operator_is_documented():
    page = (ROOT / "docs" / "reference" / "onnx-operators.md").read_text()
    tables = page[page.index("## The default domain") : page.index("## Element types")]
    documented = {
        full_name(domain, name.split()[-1])
        for domain, names in re.findall(r"^\| (?:`(.*)`)?.*? \| (.*) \|$", tables, re.MULTILINE)
        for name in names.split(",")
    }
    assert documented - {"Operators"} == supported_operators()


def test_the_default_domain_lacks_only_strings_and_image_files():
    standard = {schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain}
    on_text = {"RegexFullMatch", "StringConcat", "StringNormalizer", "StringSplit"}
    assert standard - supported_operators() == on_text | {"ImageDecoder"}
