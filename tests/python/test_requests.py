import numpy as np
import pytest

import turnout as tn

LOOKUP = """turnout 1 symbol n graph {
  %i = input() : i64[n] "i"
  %table = constant() {value = f32[3] (10, 20, 30)}
  %y = gather(%table, %i) {axis = [0]} "lookup"
  output %y "y"
}"""


@pytest.fixture
def model(tmp_path, device):
    (tmp_path / "lookup.tir").write_text(LOOKUP)
    return tn.load(tmp_path / "lookup.tir", device)


def test_each_future_has_its_own_result_or_error(model):
    futures = [model.submit({"i": np.array([i, 0])}) for i in (1, 7, 2)]
    model.submit({"i": tn.from_dlpack(np.array([0]))})  # dropped at once
    assert futures[2].result()["y"].numpy().tolist() == [30, 10]
    with pytest.raises(tn.Error, match="index 7 is out of range"):
        futures[1].result()
    assert futures[0].result()["y"].numpy().tolist() == [20, 10]
    assert all(future.done() for future in futures)
    with pytest.raises(tn.Error, match="missing input 'i'"):
        model.submit({})


def test_telemetry_counts_what_ran(model, device):
    inputs = {"i": np.zeros(5, np.int64)}
    model.warm_up(inputs)
    model.reset_telemetry()
    model.run(inputs)
    assert model.telemetry()["kernels"].popitem()[1] == {"launches": 1, "microseconds": 0}
    model.time_kernels()
    model.run({"i": tn.asarray(inputs["i"], device=device)})
    counts = model.telemetry()
    assert counts["runs_by_route"] == {device: 2}
    assert counts["launches"] == 2
    assert counts["cache_hits"] == (2 if device == "cpu" else 1)
    copied = (counts["bytes_to_device"], counts["bytes_to_host"])
    assert copied == ((0, 0) if device == "cpu" else (40, 40))
    assert counts["kernels"].popitem()[1]["microseconds"] > 0
    assert counts["peak_bytes"][device] >= 12
    assert [launch["node"] for launch in counts["recent"]] == ["lookup"] * 2
