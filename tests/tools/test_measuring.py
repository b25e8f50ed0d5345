"""`turnout audit`, `turnout calibrate` and `--tune`."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
TURNOUT = Path(os.environ.get("TURNOUT", ROOT / "build" / "turnout"))

CONTRACT = """
version = 1
backend = "cpu"

[[kernel]]
name = "my.tanh"
operation = "tanh"
file = "test-kernels.so"
entry = "FUNCTION"
arguments = ["input0", "output", "elements"]
tasks = "1"
types = ["f32"]
layouts = ["contiguous"]
cost = { operations = "0", bytes = "0", efficiency = 1, launches = 0 }
precision = { ulps = 2, repeatable = true }
"""


@pytest.fixture(autouse=True, scope="module")
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TURNOUT_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


def call(*arguments, status=0):
    done = subprocess.run([TURNOUT, *arguments], capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def write_graph(folder, body):
    path = folder / "model.tir"
    path.write_text(f"turnout 1 graph {{ {body} }}")
    return path


@pytest.mark.parametrize("backend", ["cpu", "vulkan", "cuda"])
def test_the_built_in_contracts_pass_a_quick_audit(backend):
    present = json.loads(call("devices", "--json").stdout)
    if not any(device["name"].startswith(backend) for device in present):
        pytest.skip(f"there is no {backend} device")
    (report,) = json.loads(call("audit", "--quick", "--json", "--device", backend).stdout)
    bindings = {binding["kernel"]: binding for binding in report["bindings"]}
    for operation in ("map", "reduce", "scan", "scatter", "matmul", "conv"):
        assert bindings[f"{backend}.{operation}"]["result"] == "passed"
    assert 0.4 < bindings[f"{backend}.map"]["functions"]["exp"]["f32"] <= 2


@pytest.mark.parametrize(
    ("function", "reason"), [("rough_tanh", "(error)"), ("crashing_tanh", "it crashes")]
)
def test_a_kernel_that_fails_is_reported_and_no_longer_chosen(tmp_path, function, reason):
    shutil.copy(TURNOUT.with_name("test-kernels.so"), tmp_path)
    (tmp_path / "mine.toml").write_text(CONTRACT.replace("FUNCTION", function))
    model = write_graph(tmp_path, "%x = input() : f32[4096] %y = tanh(%x) output %y")
    flags = ("--device", "cpu", "--contracts", tmp_path)
    assert 'kernel = "my.tanh"' in call("dump", model, *flags).stdout
    done = call("audit", "--quick", "--kernel", "my.tanh", *flags, status=1)
    assert "the audit failed for my.tanh on cpu" in done.stderr
    assert 'kernel = "cpu.map"' in call("dump", model, *flags).stdout
    assert reason in call("explain", model, *flags).stdout


def test_calibrate_reports_rates_and_checks_a_model(tmp_path):
    (rates,) = json.loads(call("calibrate", "--device", "cpu", "--json").stdout)
    assert {"f32_operations_per_second", "f64_operations_per_second"} <= rates.keys()
    assert len(rates["memory"]) > 4
    model = write_graph(tmp_path, "%x = input() : f32[100] %y = exp(%x) output %y")
    (check,) = json.loads(call("calibrate", "--device", "cpu", "--json", "--check", model).stdout)
    assert [node["kernel"] for node in check["nodes"]] == ["cpu.map"]


def test_tune_times_a_node_once(tmp_path):
    model = write_graph(tmp_path, "%x = input() : f32[16, 16] %y = matmul(%x, %x) output %y")
    command = ("dump", model, "--tune", "--device", "cpu", "-v")
    assert "with the schedule" in call(*command).stderr
    assert "with the schedule" not in call(*command).stderr
    assert (
        "needs the device" in call("dump", model, "--tune", "--target", "vulkan", status=1).stderr
    )
