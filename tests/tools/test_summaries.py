"""What `explain` and `profile` begin with, and the labels of fused groups."""

import collections
import json
import os
import pty
import re
import subprocess

import onnx
import pytest
from test_command_line import MODEL, SAMPLES, TURNOUT, call

LAYERS = """<ir_version: 10, opset_import: ["": 21]>
    layers (float[n, 4, 64] x, float[n, 4, 8] u, float[3, 32] v, float[64] g, float[4] c,
            int64[2] i) => (float[] y) <int64[1] last = {-1}> {
        [written] a = LayerNormalization(x, g)
        [softmax] b = Softmax<axis=1>(x)
        [groups] d = InstanceNormalization(u, c, c)
        [square] s = Mul(v, v)
        [mean] m = ReduceMean(s, last)
        [root] r = Sqrt(m)
        [rms] e = Div(v, r)
        [pool] f = MaxPool<kernel_shape=[2]>(x)
        [pick] h = Gather(g, i)
        [peak] k = ReduceMax(c)
        [found] y = NonZero(g) }"""


def on_a_terminal(*arguments):
    ours, theirs = pty.openpty()
    subprocess.run([TURNOUT, *arguments], stdout=theirs, check=True, timeout=60)
    shown = os.read(ours, 1 << 16).decode()
    os.close(ours)
    os.close(theirs)
    return shown.replace("\r", "")


def table(text, title):
    rows = text.split(f"\n{title}\n")[1].split("\n\n")[0].splitlines()[1:]
    return [re.split(r"\s{2,}", row.strip()) for row in rows]


def test_explain_sums_up_its_json_on_a_terminal():
    command = ("explain", MODEL, "--device", "cpu", "--inputs", SAMPLES)
    report, text = json.loads(call(TURNOUT, *command)), on_a_terminal(*command)
    assert text == call(TURNOUT, *command, "--summary")
    assert f"{report['predicted_ms']:.3f} ms, with batch = 10." in text
    costliest = max(report["nodes"], key=lambda node: node["predicted_us"])
    assert table(text, "Costliest steps")[0][3:] == [
        costliest[key] for key in ("label", "kernel", "name")
    ]
    totals = collections.Counter()
    for node in report["nodes"]:
        totals[node["label"]] += node["predicted_us"]
    found = {row[3]: float(row[0]) for row in table(text, "By operator")}
    assert found == pytest.approx(+totals, abs=0.06)
    floor = sum(totals[row[3]] * int(row[2][:-1]) for row in table(text, "By operator"))
    share = int(re.search(r"is (\d+)% of that", text)[1])
    assert share == pytest.approx(floor / totals.total(), abs=1)  # both sides print whole percents
    reason = costliest["rejected"][0]["reason"]
    assert reason not in text
    assert reason in call(TURNOUT, *command, "--all")


def test_a_loop_counts_with_all_its_passes(tmp_path):
    text = """<ir_version: 10, opset_import: ["": 18]> g (float[64, 64] x) => (float[64, 64] y)
        <int64 count = {1000}> { y = Loop(count, , x) <body =
            b (int64 i, bool go, float[64, 64] a) => (bool go, float[64, 64] c) {
                c = MatMul(a, a) }> }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "loop.onnx")
    command = (TURNOUT, "explain", tmp_path / "loop.onnx", "--target", "cpu")
    once = next(node for node in json.loads(call(*command))["nodes"] if node["op"] == "matmul")
    first = table(call(*command, "--summary"), "By operator")[0]
    assert (first[3], float(first[0])) == ("matmul", pytest.approx(1000 * once["predicted_us"]))


def test_profile_starts_with_a_summary_on_a_terminal():
    command = ("profile", MODEL, "--device", "cpu", "--seconds", "0")
    text = on_a_terminal(*command)
    assert "batch = 16 (assumed" in text
    times = [float(row[0]) for row in table(text, "Costliest steps")]
    assert times == sorted(times, reverse=True)
    operators = table(text, "By operator")
    assert f"It has {sum(int(row[4]) for row in operators)} steps" in text
    assert {"conv", "matmul", "softmax"} <= {row[3] for row in operators}
    assert "measured us" not in text
    assert call(TURNOUT, *command, "--all").count("measured us") == 1
    assert call(TURNOUT, *command).startswith("measured us")


@pytest.fixture
def layers(tmp_path):
    model = onnx.parser.parse_model(LAYERS)
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in "abdefhk")
    onnx.save(model, tmp_path / "layers.onnx")
    return tmp_path / "layers.onnx"


def test_a_group_is_labelled_by_what_it_is(layers):
    nodes = json.loads(call(TURNOUT, "explain", layers, "--target", "cpu"))["nodes"]
    labels = {name: node["label"] for node in nodes for name in node["origins"]}
    expected = {
        "written": "layer norm",
        "softmax": "softmax",
        "groups": "instance norm",
        "rms": "normalization",
        "pool": "max pool",
        "pick": "gather",
        "peak": "reduce max",
    }
    assert {name: labels[name] for name in expected} == expected


@pytest.mark.parametrize(
    "command",
    [
        ("explain", "--json"),
        ("explain", "--all"),
        ("profile", "--seconds", "0", "--json"),
        ("dump", "--format", "json"),
        ("dump", "--format", "dot"),
    ],
    ids=" ".join,
)
def test_a_size_that_the_data_decides_has_no_made_up_name(layers, command):
    text = call(TURNOUT, command[0], layers, "--device", "cpu", *command[1:])
    assert "found" in text
    assert not re.search(r"\]@\d", text)
    assert ("sizes depend on the data" in text) == ("--all" in command)
