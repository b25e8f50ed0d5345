"""Plans on the command line: stored ones, several targets, and what they need to run."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from test_command_line import MODEL, RUNNER, TURNOUT, call, probabilities

STORED = Path(__file__).with_name("stored")


def require(backend):
    if backend not in [d["backend"] for d in json.loads(call(TURNOUT, "devices", "--json"))]:
        pytest.skip(f"there is no {backend} device")


@pytest.mark.parametrize("device", ["cpu", "vulkan", "cuda"])
def test_a_plan_of_version_1_runs(tmp_path, device):
    require(device)
    command = (RUNNER, STORED / "version1.plan", "--device", device, "--inputs", tmp_path / "i.npz")
    ids = np.array([3, 0, -2, 1, 1])
    np.savez(tmp_path / "i.npz", ids=ids)
    call(*command, "--output", tmp_path / "out.npz")
    expected = 8 * np.arange(1, 9).reshape(4, 2)[ids] @ np.array([[1, 0, -1], [0.5, 2, 0]])
    np.testing.assert_array_equal(np.load(tmp_path / "out.npz")["y"], expected)
    np.savez(tmp_path / "i.npz", ids=np.array([4]))
    assert "index 4 is out of range" in call(*command, status=1)
    np.savez(tmp_path / "i.npz", ids=np.zeros(101, np.int64))
    assert "n is 101, outside its bounds 1..100" in call(*command, status=1)


def test_the_tools_open_a_plan_of_version_1():
    assert '"dense"' in call(TURNOUT, "dump", STORED / "version1.plan")
    assert "within" in call(TURNOUT, "compare", STORED / "version1.plan", "--device", "cpu")


@pytest.mark.parametrize("device", ["auto", "cpu", "vulkan", "cuda"])
def test_one_plan_serves_each_target_without_model_or_cache(tmp_path, monkeypatch, device):
    if device != "auto":
        require(device)
    model, plan = tmp_path / "model.onnx", tmp_path / "model.plan"
    shutil.copy(MODEL, model)
    targets = ("--target", "cpu", "--target", "vulkan", "--target", "cuda:sm_75")
    call(TURNOUT, "compile", model, *targets, "-o", plan)
    model.unlink()
    monkeypatch.setenv("TURNOUT_CACHE_DIR", str(tmp_path / "cache"))
    found = probabilities(tmp_path, RUNNER, plan, "--device", device)
    assert not (tmp_path / "cache").exists()
    expected = probabilities(tmp_path, TURNOUT, "run", MODEL, "--reference")
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_the_same_input_gives_the_same_bytes_from_a_cold_and_a_warm_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TURNOUT_CACHE_DIR", str(tmp_path / "cache"))
    for name in ("cold.plan", "warm.plan"):
        call(TURNOUT, "compile", MODEL, "--target=cpu", "--target=vulkan", "-o", tmp_path / name)
    assert (tmp_path / "cold.plan").read_bytes() == (tmp_path / "warm.plan").read_bytes()


def test_driver_only_leaves_out_the_libraries(tmp_path):
    model, plan = tmp_path / "product.tir", tmp_path / "product.plan"
    model.write_text("""turnout 1 graph {
      %a = input() : f32[4096, 4096]  %b = input() : f32[4096, 4096]  %c = matmul(%a, %b)  output %c
    }""")
    for flags, uses_library in (((), True), (("--driver-only",), False)):
        call(TURNOUT, "compile", model, "--target", "cuda:sm_90", *flags, "-o", plan)
        assert ("cublaslt" in call(TURNOUT, "dump", plan, "--format", "plan")) == uses_library


def test_a_failed_compilation_leaves_the_old_files(tmp_path):
    plan, model = tmp_path / "model.plan", tmp_path / "model.onnx"
    plan.write_text("old")
    shutil.copy(MODEL, model)
    call(TURNOUT, "compile", model, "--target", "cpu", "--target", "metal", "-o", plan, status=1)
    assert "would replace the model" in call(TURNOUT, "compile", model, "-o", model, status=1)
    assert plan.read_text() == "old"
    assert model.read_bytes() == MODEL.read_bytes()
