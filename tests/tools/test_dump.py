"""`turnout dump` in each format but HTML, which test_page.py opens in a browser."""

import json
import os
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

ROOT = Path(__file__).resolve().parents[2]
TURNOUT = Path(os.environ.get("TURNOUT", ROOT / "build" / "turnout"))
DIGITS = ROOT / "examples" / "digits" / "model.onnx"
SAMPLES = DIGITS.with_name("samples.npz")

HOSTILE = [
    b'</script><img src=x onerror="document.title=1"><!--<script>',
    b'quote" ]; evil -> edge; // \\ \\N &amp; {style}\\',
    b"line\nbreak\r\n// -----\n\x00\x01\x1b[31m\x7f",
    b"invalid \xff\xc0\x80 \xed\xa0\x80 \xe2\x82",
    "__proto__",
    "größe \u2028 名前",
]
HOSTILE = [name if isinstance(name, bytes) else name.encode() for name in HOSTILE]

LOOP = """turnout 1
graph {
  %x = input() : f32[8]
  %y = while(%x) {count = [3], body = graph {
    %s = input() : f32[8]
    %t = softmax(%s) {axes = [0]} "inner"
    output %t
  }} "loop"
  output %y "y"
}"""


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TURNOUT_CACHE_DIR", str(tmp_path / "cache"))


def call(*arguments, status=0):
    """Also checks that the output is valid UTF-8."""
    done = subprocess.run([str(a) for a in arguments], capture_output=True, check=False)
    assert done.returncode == status, done.stderr
    return (done.stdout if status == 0 else done.stderr).decode()


def dump(model, *flags, status=0):
    has_device = "--target" in flags or "--device" in flags or Path(model).suffix == ".plan"
    device = [] if has_device else ["--device", "cpu"]
    return call(TURNOUT, "dump", model, *device, *flags, status=status)


def tool(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def run_digits(folder, model, *flags):
    call(TURNOUT, "run", model, *flags, "--inputs", SAMPLES, "--output", folder / "out.npz")
    return np.load(folder / "out.npz")["probabilities"]


def quoted(name):
    return '"' + "".join(f"\\{byte:02x}" for byte in name) + '"'


def write_hostile(folder):
    """Each name is on a node that is fused, and on an input, an output and a size."""
    lines = ["turnout 1", f"symbol {quoted(b''.join(HOSTILE))} from 1", "graph {"]
    for i, name in enumerate(HOSTILE):
        lines += [
            f"%x{i} = input() : f32[{quoted(b''.join(HOSTILE))}, {i + 2}] {quoted(name + b' in')}",
            f"%a{i} = tanh(%x{i}) {quoted(name)}",
            f'%b{i} = exp(%a{i}) "plain{i}"',
            f"output %b{i} {quoted(name + b' out')}",
        ]
    (folder / "hostile.tir").write_text("\n".join([*lines, "}"]))
    return folder / "hostile.tir"


def write_absorbing(folder):
    """A model from which each pass that can lose a name loses one."""
    random = np.random.default_rng(0)
    constants = {"w": random.random((4, 4)), "scale": random.random(4), "shift": random.random(4)}
    constants |= {"one": 1, "two": 2, "epsilon": 1e-5}
    steps = [
        ("same", "Identity", "x"),
        ("root", "Sqrt", "scale"),
        ("dense", "MatMul", "same w"),
        ("scaled", "Mul", "dense root"),
        ("shifted", "Add", "scaled shift"),
        ("mean", "ReduceMean", "shifted"),
        ("centred", "Sub", "shifted mean"),
        ("squared", "Pow", "centred two"),
        ("variance", "ReduceMean", "squared"),
        ("padded", "Add", "variance epsilon"),
        ("deviation", "Sqrt", "padded"),
        ("normal", "Div", "centred deviation"),
        ("first", "Tanh", "normal"),
        ("twin", "Tanh", "normal"),
        ("idle", "Mul", "twin one"),
        ("dead", "Exp", "first"),
        ("total", "Add", "first idle"),
    ]
    nodes = [
        helper.make_node(op, inputs.split(), [name], name, axes=[1] if "Reduce" in op else None)
        for name, op, inputs in steps
    ]
    ports = [[helper.make_tensor_value_info(n, TensorProto.FLOAT, [3, 4])] for n in ("x", "total")]
    weights = [numpy_helper.from_array(np.asarray(v, np.float32), n) for n, v in constants.items()]
    graph = helper.make_graph(nodes, "absorbing", *ports, weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)])
    onnx.save(model, folder / "absorbing.onnx")
    return folder / "absorbing.onnx"


def test_each_file_of_all_stages_runs(tmp_path):
    dump(DIGITS, "--after", "all", "-o", tmp_path / "stages")
    files = sorted((tmp_path / "stages").iterdir())
    headings = [s for s in dump(DIGITS, "--after", "all").splitlines() if s.startswith("# after")]
    assert [f"# after {file.stem[3:]}" for file in files] == headings
    assert (files[0].name, files[-1].stem[3:]) == ("00-import.tir", "route")
    expected = run_digits(tmp_path, DIGITS, "--reference")
    for file in files:
        found = run_digits(tmp_path, file, "--device", "cpu")
        np.testing.assert_allclose(found, expected, atol=1e-6, err_msg=file.name)


def test_json_has_each_stage_in_order():
    document = json.loads(dump(DIGITS, "--after", "all", "--format", "json"))
    for stage in document["stages"]:
        for position, node in enumerate(stage["nodes"]):
            assert all(source < position for source, _ in node["inputs"])
    simplified = json.loads(dump(DIGITS, "--after", "simplify", "--format", "json"))
    stages = {stage["name"]: stage["nodes"] for stage in document["stages"]}
    assert simplified["nodes"] == stages["simplify"] != stages["import"]
    assert "plan" not in simplified


def test_the_stages_of_an_integer_model_are_those_that_are_compiled(tmp_path):
    codes = ", ".join(str(i % 101 - 50) for i in range(128 * 64))  # the importer expands fewer
    text = f"""<ir_version: 10, opset_import: ["": 18]> g (uint8[4, 128] x) => (float[4, 64] y)
        <float scale = {{0.5}}, int8[128, 64] w = {{{codes}}}> {{
        left = DequantizeLinear(x, scale)
        right = DequantizeLinear(w, scale)
        y = MatMul(left, right) }}"""
    model = tmp_path / "integers.onnx"
    onnx.save(onnx.parser.parse_model(text), model)

    def product_type(stage):
        (line,) = [s for s in dump(model, "--after", stage).splitlines() if " = matmul(" in s]
        return line.rpartition(" : ")[2].partition("[")[0]

    assert [*map(product_type, ("import", "fuse", "route"))] == ["f32", "i32", "i32"]


def test_buffers_that_live_together_do_not_overlap():
    plan = json.loads(dump(DIGITS, "--format", "json", "--inputs", SAMPLES))["plan"]
    assert list(plan["sizes"].values()) == [len(next(iter(np.load(SAMPLES).values())))]
    (arena,) = plan["arenas"]
    buffers = sorted(arena["buffers"], key=lambda buffer: buffer["offset"])
    assert len(buffers) > 2
    for i, low in enumerate(buffers):
        assert low["first"] <= low["last"] < len(plan["steps"])
        assert low["offset"] + low["bytes"] <= arena["bytes"]
        for high in buffers[i + 1 :]:
            if low["first"] <= high["last"] and high["first"] <= low["last"]:
                assert low["offset"] + low["bytes"] <= high["offset"]


def test_a_name_that_vanishes_has_a_pass_and_an_heir(tmp_path):
    document = json.loads(dump(write_absorbing(tmp_path), "--format", "json"))
    fates = {f["name"]: (f["pass"], f["how"], f.get("heir")) for f in document["vanished"]}
    assert fates["same"] == ("import", "merged", "x")
    assert fates["dead"] == ("unplan", "unused", None)
    assert fates["root"][1] == "folded"
    assert fates["twin"] == ("cse", "merged", "first")
    assert fates["idle"] == ("simplify", "merged", "first")
    assert fates["scaled"] == ("batch-norm", "absorbed", "shifted")
    for name in ["mean", "centred", "squared", "variance", "padded", "deviation"]:
        assert fates[name] == ("recognise", "absorbed", "normal")


def test_each_format_lists_what_a_fused_node_computes(tmp_path):
    model = write_absorbing(tmp_path)
    names = {node.name for node in onnx.load(model).graph.node} - {"same", "root", "dead"}
    explained = json.loads(call(TURNOUT, "explain", model, "--device", "cpu"))["nodes"]
    assert {name for node in explained for name in node["origins"]} == names
    for form in ["text", "json", "dot", "mlir", "asm"]:
        text = dump(model, "--format", form)
        assert [name for name in names if name not in text] == [], form
    assert dump(model, "--kernel", "variance") == dump(model, "--kernel", "normal")
    assert "vanished in unplan" in dump(model, "--kernel", "dead", status=1)


def test_a_loop_shows_its_body(tmp_path):
    (tmp_path / "loop.tir").write_text(LOOP)
    nodes = json.loads(dump(tmp_path / "loop.tir", "--format", "json"))["nodes"]
    (inner,) = [node for node in nodes if node["name"] == "inner"]
    assert inner["within"]["as"] == "body"
    assert nodes[inner["within"]["node"]]["name"] == "loop"
    assert inner["code"]


def test_a_loop_in_one_kernel_keeps_the_names_in_its_step(tmp_path):
    (tmp_path / "loop.tir").write_text(LOOP.replace("softmax(%s) {axes = [0]}", "tanh(%s)"))
    nodes = json.loads(dump(tmp_path / "loop.tir", "--format", "json"))["nodes"]
    assert [node["origins"] for node in nodes if node["kind"] == "fused"] == [["inner", "loop"]]
    assert "cpu.scan for" in dump(tmp_path / "loop.tir", "--kernel", "inner")


def test_each_member_of_a_batch_finds_its_kernel(tmp_path):
    parts = [f'%x{i} = input() : f32[64] %y{i} = exp(%x{i}) "e{i}" output %y{i}' for i in range(5)]
    (tmp_path / "batch.tir").write_text("turnout 1 graph {" + "\n".join(parts) + "}")
    assert "4 like it" in dump(tmp_path / "batch.tir", "--format", "plan")
    assert dump(tmp_path / "batch.tir", "--kernel", "e3") == dump(
        tmp_path / "batch.tir", "--kernel", "0"
    )


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize(
    ("target", "instruction"),
    [
        ("cpu:x86-64-v3", "vfmadd"),
        ("cpu:armv8-a", "fmla"),
        ("cuda:sm_90", "fma.rn.f32"),
        ("vulkan", "spirv.GL.Fma"),
    ],
)
def test_the_code_of_one_kernel(tmp_path, target, instruction, stored):
    model = [DIGITS, "--target", target, "--driver-only"]
    if stored:
        call(TURNOUT, "compile", *model, "-o", tmp_path / "m.plan")
        model = [tmp_path / "m.plan"]
    nodes = json.loads(dump(*model, "--format", "json"))["nodes"]
    node = next(node for node in nodes if node["op"] == "matmul")
    text = dump(*model, "--kernel", node["code"][0])
    assert instruction in text
    assert ".byte" not in text or not stored
    assert text.count(", for ") == 1
    assert text in dump(*model, "--kernel", node["name"])
    assert text in dump(*model, "--format", "asm")


def test_a_kernel_as_a_binary(tmp_path):
    dump(DIGITS, "--kernel", "0", "-o", tmp_path / "k.o")
    assert (tmp_path / "k.o").read_bytes().startswith(b"\x7fELF")
    dump(DIGITS, "--target", "vulkan", "--kernel", "0", "-o", tmp_path / "k.spv")
    call(tool("spirv-val"), "--target-env", "vulkan1.2", tmp_path / "k.spv")


def test_a_plan_opens_like_its_model(tmp_path):
    plan = tmp_path / "m.plan"
    call(TURNOUT, "compile", DIGITS, "--device", "cpu", "-o", plan)
    dump(plan, "-o", tmp_path / "plan.tir")
    np.testing.assert_allclose(
        run_digits(tmp_path, tmp_path / "plan.tir", "--device", "cpu"),
        run_digits(tmp_path, DIGITS, "--reference"),
        atol=1e-6,
    )
    reports = [json.loads(call(TURNOUT, "explain", m, "--device", "cpu")) for m in (plan, DIGITS)]
    for node in reports[0]["nodes"] + reports[1]["nodes"]:
        assert node["name"] in node.pop("origins")
    assert reports[0] == reports[1]
    assert "no stage before route" in dump(plan, "--after", "fuse", status=1)
    assert "no MLIR" in dump(plan, "--format", "mlir", status=1)
    assert "no plan for vulkan" in dump(plan, "--target", "vulkan", status=1)


def test_a_target_picks_among_the_plans_of_a_file(tmp_path):
    targets = ["--target", "cpu:x86-64-v4", "--target", "cpu:x86-64-v3"]
    call(TURNOUT, "compile", DIGITS, *targets, "-o", tmp_path / "m.plan")
    assert "zmm" in dump(tmp_path / "m.plan", "--format", "asm")
    assert "zmm" not in dump(tmp_path / "m.plan", "--format", "asm", *targets[2:])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--after fuse --format asm", "only after routing"),
        ("--after all --format mlir", "only after routing"),
        ("--kernel 0 --format dot", "--kernel goes with"),
        ("--profile --format json", "--profile goes with"),
        ("--kernel 999", "nor a number below"),
        ("--format asm -o k.o", "one kernel"),
        ("--kernel 0 -o k.spv", "makes no .spv file"),
        ("--after all -o taken", "cannot make the folder"),
    ],
)
def test_what_cannot_be_dumped_is_refused(tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    Path("taken").write_text("mine")
    assert message in dump(DIGITS, *flags.split(), status=1)
    assert [(f.name, f.read_text()) for f in tmp_path.iterdir() if f.is_file()] == [
        ("taken", "mine")
    ]


def test_hostile_names_survive_text_and_json(tmp_path):
    model = write_hostile(tmp_path)
    dump(model, "-o", tmp_path / "again.tir")
    assert all(c >= " " or c == "\n" for c in (tmp_path / "again.tir").read_bytes().decode())
    for source in (model, tmp_path / "again.tir"):
        nodes = json.loads(dump(source, "--format", "json"))["nodes"]
        origins = [node["origins"][0] for node in nodes if node["kind"] == "fused"]
        assert origins == [name.decode(errors="replace") for name in HOSTILE]
    assert len(dump(model, "--format", "plan").splitlines()) == 1 + len(HOSTILE)


def test_hostile_names_stay_labels_in_dot(tmp_path):
    dump(write_hostile(tmp_path), "-o", tmp_path / "graph.dot")
    picture = ElementTree.fromstring(call(tool("dot"), "-Tsvg", tmp_path / "graph.dot"))
    classes = [group.get("class") for group in picture.iterfind(".//{*}g")]
    assert (classes.count("node"), classes.count("edge")) == (3 * len(HOSTILE), 2 * len(HOSTILE))
    labels = [text.text for text in picture.iterfind(".//{*}text")]
    assert HOSTILE[0].decode() in labels
    assert HOSTILE[1].decode() in labels
    assert r"invalid \ff\c0\80 \ed\a0\80 \e2\82" in labels


@pytest.mark.parametrize("form", ["mlir", "asm"])
@pytest.mark.parametrize("target", ["cpu:x86-64-v3", "cuda:sm_90", "vulkan"])
def test_hostile_names_reach_only_the_comments_of_code(tmp_path, target, form):
    text = dump(write_hostile(tmp_path), "--target", target, "--format", form)
    assert text.isascii()
    for word in ["script", "evil", "break", "invalid"]:
        lines = [line for line in text.splitlines() if word in line]
        assert lines
        assert all(line.startswith(("// ", "# ")) for line in lines)
    if form == "mlir":
        assert text.count("// -----") == text.count("// kernel ") - 1
