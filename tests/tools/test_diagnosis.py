"""`profile` and `compare`, and the help that the command line gives."""

import itertools
import json
import os
import pty
import subprocess

import numpy as np
import onnxruntime
import pytest
from test_command_line import MODEL, ROOT, SAMPLES, TURNOUT, call
from test_plans import require


@pytest.mark.parametrize("device", ["cpu", "vulkan", "cuda"])
def test_profile_times_each_step_and_writes_a_trace(tmp_path, device):
    require(device)
    command = (TURNOUT, "profile", MODEL, "--device", device, "--seconds", "0")
    report = json.loads(call(*command, "--json", "--trace", tmp_path / "trace.json"))
    steps = report["steps"]
    assert sum(step["kernel"] == "copy" for step in steps) == (0 if device == "cpu" else 2)
    product = next(step for step in steps if "matmul" in step["kernel"])
    assert min(product[key] for key in ("measured_us", "predicted_us", "floor_us", "bytes")) > 0
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    slices = [event for event in events if event["ph"] == "X"]
    assert [event["name"] for event in slices] == [step["node"] for step in steps]
    assert all(a["ts"] + a["dur"] <= b["ts"] for a, b in itertools.pairwise(slices))
    assert product["node"] in call(*command)


@pytest.mark.parametrize(("dtype", "unit"), [("f32", ""), ("f64", "wide_")])
def test_profile_takes_the_rate_of_each_type(tmp_path, dtype, unit):
    body = f'%x = input() : {dtype}[1024, 1024]  %y = matmul(%x, %x) "y"  output %y'
    (tmp_path / "model.tir").write_text(f"turnout 1 graph {{ {body} }}")
    flags = ("--device", "cpu", "--seconds", "0", "--json")
    report = json.loads(call(TURNOUT, "profile", tmp_path / "model.tir", *flags))
    step, roof = max(report["steps"], key=lambda step: step["operations"]), report["roofs"]["cpu"]
    arithmetic = step["operations"] / roof[f"{unit}operations_per_second"]
    memory = step["bytes"] / roof["bytes_per_second"]
    assert step["floor_us"] == pytest.approx(1e6 * max(arithmetic, memory))


def comparison(*arguments, status):
    command = [str(word) for word in (TURNOUT, "compare", *arguments, "--json")]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("device", ["cpu", "vulkan", "cuda"])
def test_compare_passes_a_sound_model(device):
    require(device)
    report = comparison(MODEL, "--inputs", SAMPLES, "--device", device, status=0)
    assert report["device"].startswith(device)
    assert report["nodes"] >= 5
    assert report["first_divergence"] is None
    assert 0 < report["outputs"][0]["error"] < 1e-5


def graph(folder, body):
    (folder / "model.tir").write_text(f"turnout 1 graph {{ %x = input() : f32[4, 8] {body} }}")
    return folder / "model.tir"


@pytest.mark.parametrize("device", ["cpu", "vulkan"])
def test_compare_names_the_node_that_loses_its_digits(tmp_path, device):
    require(device)
    body = """%one = constant() {value = f32[1, 1] (1e6)}  %big = broadcast(%one) : f32[4, 8]
      %up = add(%x, %big) "up"  %down = subtract(%up, %big) "down"  %y = tanh(%down) "last"
      output %y"""
    report = comparison(graph(tmp_path, body), "--device", device, status=1)
    assert report["first_divergence"]["name"] == "down"
    assert report["first_nan"] is None
    comparison(graph(tmp_path, body), "--device", device, "--tolerance", "0.1", status=0)


def quantized(folder, offset):
    """Adding and taking off `offset` loses digits, so that some codes come out differently."""
    (folder / "model.tir").write_text(f"""turnout 1 graph {{ %x = input() : f32[64, 256]
      %one = constant() {{value = f32[1, 1] ({offset})}}  %big = broadcast(%one) : f32[64, 256]
      %up = add(%x, %big) "q"  %steps = subtract(%up, %big) "q"  %whole = round(%steps) "q"
      %codes = cast(%whole) : i8[64, 256] "q"  %y = cast(%codes) : f32[64, 256] "dq"
      output %y  output %codes }}""")
    x = np.random.default_rng(0).uniform(-100, 100, (64, 256)).astype(np.float32)
    np.savez(folder / "in.npz", x=x)
    return folder / "model.tir", "--inputs", folder / "in.npz", "--device", "cpu"


def test_compare_accepts_codes_that_differ_at_ties(tmp_path):
    report = comparison(*quantized(tmp_path, 4e4), status=0)
    assert [output["error"] for output in report["outputs"]] == [0, 0]
    strict = comparison(*quantized(tmp_path, 4e4), "--tolerance", "1e-6", status=1)
    assert strict["first_divergence"]["error"] == pytest.approx(2**-9 / 100, rel=0.1)


def test_compare_accepts_a_float_that_only_its_rounding_makes_a_tie(tmp_path):
    body = """%tie = constant() {value = f32[1, 1] (43.5)}  %ties = broadcast(%tie) : f32[4, 8]
      %bit = constant() {value = f32[1, 1] (1e-9)}  %bits = broadcast(%bit) : f32[4, 8]
      %noise = multiply(%x, %bits) "q"  %steps = add(%ties, %noise) "q"  %whole = round(%steps) "q"
      %codes = cast(%whole) : u8[4, 8] "q"  output %codes"""
    comparison(graph(tmp_path, body), "--device", "cpu", status=0)


def test_compare_refuses_codes_that_are_off_by_one_elsewhere(tmp_path):
    found = comparison(*quantized(tmp_path, 4e6), status=1)["first_divergence"]
    assert (found["name"], abs(found["found"] - found["expected"])) == ("q", 1)
    assert found["error"] == pytest.approx(0.125 / 100, rel=0.05)


def test_compare_names_the_first_nan(tmp_path):
    model = graph(tmp_path, '%a = tanh(%x) "a"  %b = sqrt(%a) "b"  %c = exp(%b) "c"  output %c')
    x = np.ones((4, 8), np.float32)
    x[2, 5] = -1
    np.savez(tmp_path / "in.npz", x=x)
    report = comparison(model, "--inputs", tmp_path / "in.npz", "--device", "cpu", status=1)
    assert (report["first_nan"]["name"], report["first_nan"]["nans"]) == ("b", 1)
    assert report["first_divergence"] is None


def test_compare_checks_against_another_engine(tmp_path):
    (theirs,) = onnxruntime.InferenceSession(MODEL).run(None, dict(np.load(SAMPLES)))
    command = (MODEL, "--inputs", SAMPLES, "--device", "cpu", "--expected", tmp_path / "out.npz")
    np.savez(tmp_path / "out.npz", probabilities=theirs.astype(np.float64))
    assert comparison(*command, status=0)["outputs"][0]["error"] < 1e-5

    theirs[3, 7] += 0.01
    np.savez(tmp_path / "out.npz", probabilities=theirs)
    found = comparison(*command, status=1)["first_divergence"]
    assert (found["name"], found["index"]) == ("probabilities", [3, 7])
    assert found["error"] == pytest.approx(0.01 / theirs.max(), rel=0.01)
    assert "within 0.02" in call(TURNOUT, "compare", *command, "--tolerance", "0.02")

    for arrays, message in (
        ({"probabilities": theirs[1:]}, '"probabilities" differs'),
        ({"probabilities": theirs * np.nan}, '"probabilities" differs'),
        ({"probabilities": theirs.argmax(1)}, "is i64, but the model's output is f32"),
        ({"arr_0": theirs}, "no output 'arr_0'; its outputs are ['probabilities']"),
        ({}, "holds no array"),
    ):
        np.savez(tmp_path / "out.npz", **arrays)
        assert message in call(TURNOUT, "compare", *command, status=1)
    np.savez(tmp_path / "out.npz", probabilities=theirs)
    assert "missing input" in call(TURNOUT, "compare", MODEL, *command[3:], status=1)


def test_compare_says_which_outputs_the_file_lacks(tmp_path):
    model = graph(tmp_path, '%y = negative(%x)  output %y "y"  output %x "same"')
    np.savez(tmp_path / "in.npz", x=np.ones((4, 8), np.float32))
    np.savez(tmp_path / "out.npz", y=-np.ones((4, 8)))
    flags = ("--inputs", tmp_path / "in.npz", "--expected", tmp_path / "out.npz")
    assert '"same": not in the file' in call(TURNOUT, "compare", model, "--device", "cpu", *flags)


@pytest.mark.parametrize(
    ("arguments", "status", "meant"),
    [
        (("complie", MODEL), 2, "compile"),
        (("run", MODEL, "--devise", "cpu"), 2, "--device"),
        (("run", MODEL, "--device", "cdua"), 1, "cuda"),
        (("dump", MODEL, "--after", "fuze"), 2, "fuse"),
        (("explain", MODEL, "--target", "cuda:sm90"), 1, "cuda:sm_90"),
        (("explain", MODEL, "--dim", "bacth=2"), 1, "batch"),
        (("audit", "--kernel", "cpu.matmull"), 1, "cpu.matmul"),
    ],
)
def test_a_near_miss_gets_a_suggestion(arguments, status, meant):
    assert f"did you mean '{meant}'?" in call(TURNOUT, *arguments, status=status)


def test_a_far_miss_gets_none():
    assert "did you mean" not in call(TURNOUT, "frobnicate", status=2)


def test_each_command_has_examples():
    table = (ROOT / "docs" / "reference" / "command-line.md").read_text().splitlines()
    commands = [line.split()[2].strip("`") for line in table if line.startswith("| `turnout ")]
    assert len(commands) >= 11
    for command in commands:
        assert f"turnout {command} " in call(TURNOUT, command, "--help").split("Examples:")[1]


def test_progress_goes_to_a_terminal_only(tmp_path, monkeypatch):
    command = [str(word) for word in (TURNOUT, "compile", MODEL, "-o", tmp_path / "a.plan")]
    assert subprocess.run(command, capture_output=True, check=True).stderr == b""
    monkeypatch.setenv(
        "TURNOUT_CACHE_DIR", str(tmp_path / "cache")
    )  # so that there is work to show
    ours, theirs = pty.openpty()
    subprocess.run(command, stderr=theirs, check=True)
    shown = os.read(ours, 1 << 16)
    os.close(ours)
    os.close(theirs)
    assert b"compiling kernels [" in shown
    assert shown.endswith(b"\033[K")
