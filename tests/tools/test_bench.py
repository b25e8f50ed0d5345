"""The benchmark must refuse wrong answers, and quote no speed for them."""

import numpy
import pytest

from tools.bench.compare import Comparison, compare
from tools.bench.errors import BenchError
from tools.bench.measure import measure
from tools.bench.peers import ORACLE, peers_for
from tools.bench.report import as_data, as_text
from tools.bench.results import Costs
from tools.bench.turnout import Device, find_device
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
