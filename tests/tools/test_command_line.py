"""The commands other than `run`, which tests/onnx exercises."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[2]
TURNOUT = Path(os.environ.get("TURNOUT", ROOT / "build" / "turnout"))
RUNNER = TURNOUT.with_name("turnout-run")
MODEL = ROOT / "examples" / "digits" / "model.onnx"
SAMPLES = MODEL.with_name("samples.npz")


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TURNOUT_CACHE_DIR", str(tmp_path / "cache"))


def call(*arguments, status=0):
    done = subprocess.run([str(a) for a in arguments], capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stderr
    return done.stdout if status == 0 else done.stderr


def probabilities(folder, *command):
    call(*command, "--inputs", SAMPLES, "--output", folder / "out.npz")
    return np.load(folder / "out.npz")["probabilities"]


@pytest.mark.parametrize("stage", ["import", "simplify", "decompose", "fuse", "route"])
def test_a_dump_of_any_stage_runs(tmp_path, stage):
    call(TURNOUT, "dump", MODEL, "--after", stage, "--target", "vulkan", "-o", tmp_path / "a b.tir")
    np.testing.assert_allclose(
        probabilities(tmp_path, TURNOUT, "run", tmp_path / "a b.tir", "--device", "cpu"),
        probabilities(tmp_path, TURNOUT, "run", MODEL, "--reference"),
        atol=1e-6,
    )


@pytest.mark.parametrize("target", ["cpu:x86-64-v3", "cpu:armv8-a", "cuda:sm_90"])
def test_the_mlir_dump_is_valid(tmp_path, target):
    if not shutil.which("mlir-opt-22"):
        pytest.skip("mlir-opt-22 is not installed")
    call(TURNOUT, "dump", MODEL, "--format", "mlir", "--target", target, "-o", tmp_path / "k.mlir")
    assert "math.fma" in call("mlir-opt-22", "--split-input-file", tmp_path / "k.mlir")


def test_the_runtime_alone_runs_a_plan(tmp_path):
    call(TURNOUT, "compile", MODEL, "--device", "cpu", "-o", tmp_path / "model.plan")
    np.testing.assert_array_equal(
        probabilities(tmp_path, RUNNER, tmp_path / "model.plan"),
        probabilities(tmp_path, TURNOUT, "run", MODEL, "--device", "cpu"),
    )
    assert b"llvm" not in RUNNER.read_bytes()
    assert "libturnout" not in call("ldd", RUNNER)


def test_a_plan_refuses_another_backend(tmp_path):
    plan = tmp_path / "model.plan"
    call(TURNOUT, "compile", MODEL, "--target", "cuda:sm_90", "-o", plan)
    error = call(RUNNER, plan, "--inputs", SAMPLES, "--device", "cpu", status=1)
    assert "the plan is for cuda sm_90, and has no route on 'cpu'" in error


def test_bench_compiles_once_and_then_uses_the_cache():
    command = (TURNOUT, "bench", MODEL, "--device", "cpu", "--seconds", "0", "--steps")
    cold, warm = json.loads(call(*command)), json.loads(call(*command))
    assert {"median_ms", "compile_ms", "peak_bytes", "kernels"} <= cold.keys()
    assert cold["compiled_kernels"] > 0
    assert warm["compiled_kernels"] == 0
    assert len(cold["runs"][0]["steps"]) == cold["kernels"]


def test_auto_prefers_the_cpu_to_a_software_driver():
    devices = json.loads(call(TURNOUT, "devices", "--json"))
    chosen = json.loads(call(TURNOUT, "bench", MODEL, "--seconds", "0"))["device"]
    assert chosen in [device["name"] for device in devices if not device["software"]]


def test_a_folder_of_contracts_adds_a_route(tmp_path):
    ours = (ROOT / "contracts" / "cpu.toml").read_text()
    cheaper = ours.replace('"cpu.conv"', '"my.conv"').replace(
        "= 0.8\nprecision", "= 0.8\ncost.launches = 0\nprecision"
    )
    (tmp_path / "mine.toml").write_text(cheaper)
    listed = json.loads(call(TURNOUT, "contracts", "--contracts", tmp_path, "--json"))
    assert {"cpu.conv", "my.conv"} <= {contract["name"] for contract in listed}
    flags = ("--format", "plan", "--device", "cpu", "--contracts", tmp_path)
    assert "my.conv" in call(TURNOUT, "dump", MODEL, *flags)


def test_the_array_example_converges():
    example = TURNOUT.with_name("example-arrays")
    if not example.exists():
        pytest.skip("the examples are not built")
    assert float(call(example).split()[1]) < 1e-4


def test_explain_gives_each_node_its_kernel_and_the_reasons_against_the_others():
    report = json.loads(call(TURNOUT, "explain", MODEL, "--target", "cuda:sm_90", "--driver-only"))
    copies = [node for node in report["nodes"] if node["op"] == "copy"]
    assert [(copy["from"], copy["to"]) for copy in copies] == [("cpu", "cuda"), ("cuda", "cpu")]
    assert report["copies"] == 2
    assert copies[1]["bytes"] == 4 * 10 * next(iter(report["sizes"].values()))
    product = next(node for node in report["nodes"] if node["op"] == "matmul")
    reasons = {entry["kernel"]: entry["reason"] for entry in product["rejected"]}
    assert reasons["cublaslt.matmul"] == "it requires has_cublaslt == 1"
    assert 0 < sum(node["predicted_us"] for node in report["nodes"]) < report["predicted_ms"] * 1e3


@pytest.mark.parametrize(
    ("limit", "status", "message"),
    [
        ("cpu=1KiB", 1, "its limit is 1024"),
        ("cuda=1G", 1, "'cuda' is not among the devices"),
        ("cpu=lots", 2, "expected DEVICE=SIZE"),
        ("1G", 2, "expected DEVICE=SIZE"),
    ],
)
def test_a_memory_limit_that_cannot_hold_is_refused(limit, status, message):
    command = (TURNOUT, "explain", MODEL, "--device", "cpu", "--memory-limit", limit)
    assert message in call(*command, status=status)
