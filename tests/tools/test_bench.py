"""The benchmark must refuse wrong answers, and quote no speed for them."""

import sys
from contextlib import closing

import numpy
import pytest

from tools.bench.compare import Comparison, compare
from tools.bench.errors import BenchError
from tools.bench.measure import measure
from tools.bench.peers import ORACLE, PeerProcess, peers_for
from tools.bench.processes import NO_DRIVER_CACHES, run
from tools.bench.report import as_data, as_text
from tools.bench.results import Case, Costs, Result, Side
from tools.bench.summary import summarize
from tools.bench.turnout import Device, Options, Turnout, find_device
from tools.bench.workloads import WORKLOADS, Files, make_inputs, save_arrays

EXPECTED = {"y": numpy.array([[1, -100, 3]], dtype=numpy.float32)}

CPU = Device("cpu", "cpu", "", software=False)
SOFTWARE_VULKAN = Device("vulkan:0", "vulkan", "", software=True)
VULKAN = Device("vulkan:1", "vulkan", "", software=False)
CUDA = Device("cuda:0", "cuda", "", software=False)


def with_first(value):
    return {"y": numpy.array([[value, -100, 3]], dtype=numpy.float32)}


def test_error_is_relative_to_the_largest_output():
    assert compare(with_first(1.009), EXPECTED) == Comparison(pytest.approx(9e-5, rel=1e-3))


@pytest.mark.parametrize(
    ("actual", "cause"),
    [
        (with_first(1.011), "off by 1.10e-04"),
        (with_first(numpy.nan), "NaN"),
        (with_first(numpy.inf), "infinity"),
        ({"y": EXPECTED["y"][0]}, "float32(3,)"),
        ({"y": EXPECTED["y"].astype(numpy.float64)}, "float64"),
        ({"z": EXPECTED["y"]}, "outputs are ['z']"),
    ],
)
def test_wrong_output_is_a_mismatch(actual, cause):
    assert cause in compare(actual, EXPECTED).mismatch


@pytest.mark.parametrize("value", [0, numpy.nan, numpy.inf])
def test_degenerate_oracle_vouches_for_nothing(value):
    actual = {"y": numpy.zeros(3)}
    assert "oracle" in compare(actual, {"y": numpy.full(3, float(value))}).mismatch


class ScriptedRunner:
    """Takes a fixed time, and writes the given outputs, if any."""

    def __init__(self, name, files, outputs, milliseconds):
        self.name, self.files, self.outputs, self.milliseconds = name, files, outputs, milliseconds

    def write_outputs(self):
        if self.outputs:
            save_arrays(self.files.outputs(self.name)[0], self.outputs)

    def time(self, seconds):
        return [self.milliseconds]

    def costs(self):
        return Costs(compile_ms=1)


def measure_against_oracle(folder, outputs):
    files = Files(WORKLOADS["minilm-b1"], folder)
    files.folder.mkdir(exist_ok=True)
    ours = ScriptedRunner("ours", files, outputs, 2.0)
    oracle = ScriptedRunner(ORACLE.name, files, EXPECTED, 5.0)
    return measure(files, {ours: [ORACLE.name]}, [oracle], rounds=2, seconds=1)


def test_right_output_earns_a_ratio(tmp_path):
    result = measure_against_oracle(tmp_path, EXPECTED)
    assert result.problems() == []
    assert f"2.50x {ORACLE.name}" in as_text([result])


@pytest.mark.parametrize("outputs", [with_first(2), None], ids=["wrong", "missing"])
def test_bad_output_fails_and_earns_no_ratio(tmp_path, outputs):
    # The right outputs of an earlier run must not count.
    measure_against_oracle(tmp_path, EXPECTED)
    result = measure_against_oracle(tmp_path, outputs)
    assert len(result.problems()) == 1
    assert "2.50x" not in as_text([result])
    assert as_data(result)["sides"][0]["cases"][0]["speedups"] == {}


@pytest.mark.parametrize(
    ("device", "expected"),
    [
        (CPU, ["onnxruntime-cpu", "compile-cpu"]),
        (SOFTWARE_VULKAN, ["onnxruntime-cpu", "compile-cpu"]),
        (VULKAN, ["eager-cuda", "compile-cuda"]),
        (CUDA, ["eager-cuda", "compile-cuda"]),
    ],
)
def test_device_meets_peers_on_its_own_hardware(device, expected):
    peers = peers_for(WORKLOADS["minilm-b1"], device, [CPU, VULKAN, CUDA], ["compile"])
    assert [peer.name for peer in peers] == expected


def test_backend_name_prefers_hardware_and_never_falls_back():
    assert find_device([CPU, SOFTWARE_VULKAN, VULKAN], "vulkan") == VULKAN
    with pytest.raises(BenchError, match="no device cuda"):
        find_device([CPU, VULKAN], "cuda")


def test_every_masked_row_has_tokens_and_padding():
    workload = WORKLOADS["minilm-published"]
    for shape in workload.shapes:
        mask = make_inputs(workload, shape)["attention_mask"]
        assert mask[:, 0].all()
        assert not mask[:, -1].any()


def test_gpu_can_meet_the_graph_peer_alone():
    peers = peers_for(WORKLOADS["vit-b32"], VULKAN, [VULKAN, CUDA], ["compile-graph"], eager=False)
    assert [peer.name for peer in peers] == ["compile-graph-cuda"]


@pytest.mark.parametrize(
    ("compute", "off", "passes"),
    [("f16", 0.007, True), ("f16", 0.009, False), ("bf16", 0.06, True), ("bf16", 0.07, False)],
)
def test_half_types_have_limits_of_their_own(compute, off, passes):
    comparison = compare({"y": EXPECTED["y"] * numpy.float32(1 + off)}, EXPECTED, compute)
    assert comparison.error == pytest.approx(off, rel=1e-3)
    assert (comparison.mismatch is None) == passes


def side_of(name, milliseconds, compile_ms, peers=(), comparison=None):
    case = Case("1", comparison or Comparison(0.0), [milliseconds])
    return Side(name, list(peers), [case], Costs(compile_ms=compile_ms))


def gpu_result(workload, cuda_ms, vulkan_ms, peer_comparison=None):
    peer = side_of("compile-graph-cuda", 8.0, 20_000, comparison=peer_comparison)
    cuda = side_of("turnout-cuda:0", cuda_ms, 2_000, [peer.name])
    vulkan = side_of("turnout-vulkan:0", vulkan_ms, 4_000, [peer.name])
    return Result(workload, [cuda, vulkan, peer], "bf16")


def test_summary_gives_geometric_means():
    lines = summarize([gpu_result("a", 8.0, 16.0), gpu_result("b", 2.0, 16.0)]).splitlines()
    means = dict(zip(lines[::3], lines[1::3], strict=True))
    cold = "torch.compile's first call over our cold compile and first run:"
    for heading, figures in {
        "turnout-cuda:0, speed against the best peer:": "2.00 over 2 of 2, least 1.00 (a)",
        "turnout-vulkan:0, speed against turnout-cuda:0:": "0.25 over 2 of 2, least 0.12 (b)",
        f"turnout-cuda:0, {cold}": "10.00",
        f"turnout-vulkan:0, {cold}": "5.00",
    }.items():
        assert f"geometric mean {figures}" in means[heading]


def test_summary_counts_a_wrong_case_as_missing():
    wrong = gpu_result("b", 2.0, 16.0)
    wrong.sides[0].cases[0].comparison = Comparison(1.0, "off")
    assert "1.00 over 1 of 2" in summarize([gpu_result("a", 8.0, 16.0), wrong]).splitlines()[1]


def test_rough_peer_keeps_its_ratio():
    result = gpu_result("a", 4.0, 16.0, Comparison(0.1, "off"))
    assert result.speedups(result.sides[0], 0) == {"compile-graph-cuda": 2.0}
    assert "OVER 1.0e-01" in as_text([result])


def test_failure_of_one_side_spares_the_others(tmp_path):
    files = Files(WORKLOADS["minilm-b1"], tmp_path)
    files.folder.mkdir()
    broken, sound, oracle = (
        ScriptedRunner(name, files, EXPECTED, ms)
        for name, ms in (("broken", 1.0), ("sound", 2.0), (ORACLE.name, 5.0))
    )
    broken.time = lambda seconds: run([sys.executable, "-c", "raise SystemExit('no such kernel')"])
    result = measure(files, dict.fromkeys((broken, sound), (ORACLE.name,)), [oracle], 1, 1)
    (problem,) = result.problems()
    assert problem.startswith("minilm-b1, broken: exit status 1")
    assert problem.endswith(": no such kernel")
    assert f"2.50x {ORACLE.name}" in as_text([result])


def test_program_that_hangs_is_stopped():
    with pytest.raises(BenchError, match=r"stopped after 0\.1 s"):
        run([sys.executable, "-c", "import time; time.sleep(60)"], timeout=0.1)


@pytest.mark.parametrize(("timeout", "cause"), [(None, "model.onnx"), (1e-3, "without an answer")])
def test_peer_failure_carries_its_cause(tmp_path, timeout, cause):
    files = Files(WORKLOADS["minilm-b1"], tmp_path)
    with closing(PeerProcess(ORACLE, files, 1, "f32", tmp_path, timeout)) as peer:
        peer.prepare()
        with pytest.raises(BenchError, match=cause):
            peer.write_outputs()


RECORDER = """\
#!/bin/sh
echo "$CUDA_CACHE_DISABLE$__GL_SHADER_DISK_CACHE $*" >>"$0.calls"
echo '{"runs": [{"median_ms": 1}]}'
"""


def test_only_the_first_compile_is_cold_and_untuned(tmp_path, monkeypatch):
    for variable in NO_DRIVER_CACHES:
        monkeypatch.delenv(variable, raising=False)
    program = tmp_path / "turnout"
    program.write_text(RECORDER)
    program.chmod(0o755)
    options = Options("bf16", tune=True, driver_only=True)
    Turnout(program, CUDA, Files(WORKLOADS["bert-b1"], tmp_path), 1, options, tmp_path).time(1)
    cold, tuned = (tmp_path / "turnout.calls").read_text().splitlines()
    assert cold.startswith("10 bench ") and "--tune" not in cold
    assert tuned.startswith(" bench ") and "--tune" in tuned
    for flag in ("--resident", "--compute bf16", "--driver-only"):
        assert flag in cold and flag in tuned
