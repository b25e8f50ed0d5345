"""A result that is wrong or broken must earn no ratio, and must not stop the others."""

import functools
import os
import subprocess
import sys
import time
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest

from benchmarks import chart, report
from benchmarks.census import census
from benchmarks.harness import Contest, Elsewhere, Entry, Result, by_largest, by_norm, hold
from benchmarks.models import program
from benchmarks.models.catalog import MODELS, Model, Published, signal
from benchmarks.models.contests import measure_models, peers_for, worst_output
from benchmarks.models.files import Files
from benchmarks.models.survey import as_model, draw_models
from benchmarks.processes import BenchError, Worker, run
from benchmarks.settings import ROOT, Settings
from benchmarks.training.networks import Gpt, ResNet
from benchmarks.workloads import measure_program

QUICK = Settings(rounds=1, seconds=1e-3)
RIGHT = [1.0, 2.0]


def side(result, milliseconds):
    return Elsewhere(lambda: result, lambda _: milliseconds)


def broken():
    raise TypeError("no such option")


def held(ours, peers, **options):
    return hold(Entry("case", lambda: Contest(ours, peers, 1e-3, **options)), "cpu", QUICK)


def timed(name, device, ours, peer):
    return Result(name, device, ms={"turnout": ours, "peer": peer})


def test_distances_are_relative():
    assert by_largest([1.0, 4.5], [1.0, 4.0]) == 0.125
    assert by_norm([3.0, 5.0], [3.0, 4.0]) == pytest.approx(0.2)
    assert by_norm([1j], [1 + 0j]) == pytest.approx(2**0.5)


def test_the_ratio_is_against_the_fastest_peer():
    result = held(side(RIGHT, 2), {"slow": side(RIGHT, 8), "fast": side(RIGHT, 3)})
    assert result.ratio == 1.5
    assert report.line(result).startswith("case on cpu: 1.50x; turnout 2 ms")


@pytest.mark.parametrize(
    ("ours", "expected", "cause"),
    [
        ([1.0, 2.1], RIGHT, "off by 4.5e-02"),
        ([1.0, np.nan], RIGHT, "off by nan"),
        ([RIGHT], RIGHT, "shape (1, 2), not (2,)"),
        ([0.0, 0.0], [0.0, 0.0], "proves nothing"),
        ([np.inf, 1.0], [np.inf, 1.0], "proves nothing"),
    ],
)
def test_a_wrong_result_earns_no_ratio(ours, expected, cause):
    result = held(side(ours, 1), {"peer": side(expected, 1)})
    assert result.ratio is None and not result.ms
    assert cause in result.failure and "FAILED" in report.line(result)


def test_every_output_of_a_model_counts():
    right, nan = np.ones(2), np.full(2, np.nan)
    assert np.isnan(worst_output(by_norm, [right, nan], [right, right]))
    with pytest.raises(BenchError, match="float32, not float64"):
        worst_output(by_norm, [right.astype(np.float32)], [right])


def test_a_rough_peer_counts_and_a_wrong_or_broken_one_is_named():
    peers = {"rough": side([1.0, 2.1], 4), "wrong": side([2.0, 1.0], 1), "broken": broken}
    result = held(side(RIGHT, 2), peers, expected=lambda: RIGHT)
    assert result.ratio == 2
    assert "wrong is left out" in report.line(result)
    assert result.left_out["broken"] == "TypeError: no such option"
    assert "no peer" in held(side(RIGHT, 2), {"broken": broken}, expected=lambda: RIGHT).failure


def test_summary_and_chart_include_what_failed():
    results = [timed("a", "cuda", 1, 8), timed("b<", "cuda", 1, 0.5), Result("c", "cuda")]
    results[2].failure = "no kernel"
    results += [timed("a", "vulkan", 1, 8), timed("b<", "vulkan", 4, 0.5)]
    assert list(report.summary(results)) == [
        "cuda against the fastest peer: geometric mean 2.00 over 2, worst 0.50 (b<)",
        "cuda FAILED 1 of 3: c",
        "vulkan against the fastest peer: geometric mean 1.00 over 2, worst 0.12 (b<)",
        "vulkan against our CUDA: geometric mean 0.50 over 2, worst 0.25 (b<)",
    ]
    texts = list(ElementTree.fromstring(chart.draw("title", results[:3])).itertext())
    shown = [text for text in texts if text.strip()]
    assert shown[1:7] == ["a", "8.00", "b<", "0.50", "c", "failed"]


def test_chart_tells_a_peers_failure_from_ours():
    contest = Contest(lambda: [1.0], {"peer": lambda: [2.0]}, 0, expected=lambda: [1.0])
    result = hold(Entry("a", lambda: contest), "cpu", Settings())
    assert "the peer is off" in ElementTree.fromstring(chart.draw("title", [result])).itertext()


def test_census_weighs_each_model_alike():
    def model(name, *steps):
        keys = ("kernel", "measured_us", "floor_us")
        rows = [dict(zip(keys, step, strict=True), node="n") for step in steps]
        return Result(name, "cpu", figures={"steps": rows})

    large = model("large", ("conv", 900, 700), ("map", 100, 200))
    lines = [line.split() for line in census([large, model("small", ("map", 1, 0.4))])]
    assert lines[1:3] == [["30.0%", "55.0%", "2", "map"], ["10.0%", "45.0%", "1", "conv"]]
    assert lines[4][0] == "60.0%" and "small," in lines[4]


@pytest.mark.parametrize(
    ("model", "device", "options", "expected"),
    [
        ("bert-b1", "cpu", {}, "onnxruntime-cpu openvino-cpu"),
        ("bert-b1", "cpu", {"peers": ("compile", "compile-graph")}, "compile-cpu"),
        ("bert-b1", "vulkan", {}, "compile-graph-cuda"),
        ("bert-b1", "vulkan", {"small": True}, "onnxruntime-cpu openvino-cpu"),
        ("piper", "cuda", {"peers": ("eager",)}, "onnxruntime-cpu openvino-cpu"),
        (
            "vit",
            "cpu",
            {"precision": "int8", "peers": ("openvino",)},
            "onnxruntime-cpu openvino-cpu",
        ),
    ],
)
def test_a_device_meets_peers_that_can_run_the_model(model, device, options, expected):
    peers = peers_for(MODELS[model], device, Settings(**options))
    assert " ".join(map("-".join, peers)) == expected


def test_every_masked_row_has_tokens_and_padding():
    for inputs in MODELS["minilm-published"].inputs():
        assert inputs["attention_mask"][:, 0].all() and not inputs["attention_mask"][:, -1].any()


def test_a_program_that_hangs_is_stopped():
    with pytest.raises(BenchError, match=r"stopped after 0\.1 s"):
        run(["sleep", 60], timeout=0.1)


@pytest.mark.parametrize(
    ("make", "timeout", "cause"),
    [
        (functools.partial(int, "x"), None, "ValueError"),
        (functools.partial(os._exit, 3), None, "ended with 3"),
        (functools.partial(time.sleep, 60), 0.1, "without an answer"),
    ],
)
def test_a_workers_failure_carries_its_cause(make, timeout, cause):
    worker = Worker(make, timeout)
    for _ in range(2):
        with pytest.raises(BenchError, match=cause):
            worker.ask("anything")
    worker.close()


def stored_model(folder, name, offset):
    """As an export leaves it. The expected output is off by `offset`."""
    model = Model(name, Published("none", "none"), signal, ((4, 32),))
    files = Files(model, folder / name, "f32")
    files.folder.mkdir()
    weights = np.random.default_rng(0).standard_normal((32, 16), np.float32)
    text = "g (float[4, 32] x) => (float[4, 16] y) { y = MatMul(x, w) }"
    proto = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 17]> {text}')
    proto.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    onnx.save(proto, files.original)
    (inputs,) = model.inputs()
    np.savez(files.inputs(0), **inputs)
    np.savez(files.expected(0), y=inputs["x"] @ weights + np.float32(offset))
    (files.folder / "fingerprint").write_text(files.fingerprint())
    return model


def test_models_are_checked_and_timed(tmp_path, monkeypatch):
    calls = []

    def spy(command, environment, timeout):
        calls.append((command[1], "--tune" in command, "CUDA_CACHE_DISABLE" in environment))
        return run([word for word in command if word != "--tune"], environment, timeout)

    monkeypatch.setattr(program, "run", spy)
    models = [stored_model(tmp_path, "wrong", 1), stored_model(tmp_path, "right", 0)]
    options = {"peers": ("onnxruntime",), "census": True, "flags": ("--tune",), "jobs": 2}
    wrong, right = measure_models(models, replace(QUICK, work_directory=tmp_path, **options))
    assert "over the limit" in wrong.failure and wrong.ratio is None
    assert right.ratio > 0 and right.figures[report.COLD] > 0
    assert "matmul" in list(census([wrong, right]))[1]
    # Only the first compilation is cold, and it is not tuned.
    later = [(verb, True, False) for verb in ("run", "bench", "profile")]
    assert calls[-4:] == [("bench", False, True), *later]


def test_a_quantized_model_is_measured_from_its_original(tmp_path):
    settings = replace(QUICK, work_directory=tmp_path, precision="int8", peers=("onnxruntime",))
    (result,) = measure_models([stored_model(tmp_path, "model", 0)], settings)
    assert result.ratio > 0 and 1e-3 < result.errors["onnxruntime"] < 0.3
    assert result.errors["turnout"] == pytest.approx(result.errors["onnxruntime"], rel=0.1)


def test_a_seed_decides_the_draw():
    pytest.importorskip("timm")

    def names(seed):
        drawn = zip(range(4), draw_models(seed, large=False), strict=False)
        return [as_model(*each).name for _, each in drawn]

    assert names(1) == names(1) != names(2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nothing"], "unknown nothing"),
        (["--rounds", "0"], "--rounds must be positive"),
        (["--only", "("], "--only: missing )"),
        (["--only", "nothing"], "no case matches"),
    ],
)
def test_bad_arguments_are_explained(arguments, message):
    command = [sys.executable, "-m", "benchmarks", *arguments]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode != 0 and message in done.stderr


def test_model_has_the_parameters_of_gpt2():
    layers, width, context, vocabulary = 2, 8, 4, 10
    parameters = list(Gpt(layers, width, 2, 1, context, vocabulary).parameters())
    expected = layers * (12 * width**2 + 13 * width) + (vocabulary + context + 2) * width
    assert sum(each.size for each in parameters) == expected
    assert {each.dtype for each in parameters} == {np.dtype(np.float32)}


def test_the_resnet_is_resnet_50_without_its_last_bias():
    parameters = ResNet((3, 4, 6, 3), width=64, batch=1, side=224).parameters()
    assert sum(each.size for each in parameters) == 25_557_032 - 1000


@pytest.mark.parametrize(
    ("name", "count"),
    [("bandwidth", 18), ("byte-matmul", 2), ("calls", 3), ("half-matmul", 2), ("training", 3)],
)
def test_small_workloads_agree_with_pytorch(name, count):
    pytest.importorskip("torch")
    assert [result.failure for result in measure_program(name, QUICK)] == [None] * count


def test_placement_agrees_with_both_devices():
    results = list(measure_program("placement", replace(QUICK, devices=("vulkan",), small=True)))
    assert [list(result.ms) for result in results] == [["turnout", "cpu", "vulkan"]] * 12
