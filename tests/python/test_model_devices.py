"""Models that take tensors on a device, and leave their outputs there."""

import numpy as np
import pytest

import turnout as tn


def model_of(folder, function, inputs, device, **options):
    tn.compile(function, folder / "model.plan", inputs=inputs, device=device, **options)
    return tn.load(folder / "model.plan", device)


def test_a_chain_of_runs_copies_nothing(tmp_path, device):
    model = model_of(tmp_path, lambda x: x + 1, {"x": (tn.float32, ("n",))}, device)
    x = tn.asarray(np.arange(5000, dtype="f"), device=device)
    chain = [x]
    for _ in range(50):
        chain.append(model.run({"x": chain[-1]}, device=device)["output"])
    counts = model.telemetry()
    assert (counts["runs"], counts["bytes_to_device"], counts["bytes_to_host"]) == (50, 0, 0)
    assert model.run({"x": chain[-1] * 2})["output"].numpy()[1] == 103
    del model
    for i, y in enumerate(chain):
        assert y.device == device
        np.testing.assert_array_equal(y, np.arange(5000) + i)


def test_outputs_go_where_they_are_asked_to(tmp_path, device):
    for computes in {"cpu", device}:
        model = model_of(tmp_path, lambda x: [x * 2, x, x[:0]], {"x": tn.zeros(3)}, computes)
        for x in (np.ones(3, "f"), tn.ones(3, device=device)):
            for wanted in (None, "cpu", device):
                outputs = model.run({"x": x}, device=wanted).values()
                assert {y.device for y in outputs} == {wanted or "cpu"}
                assert [y.numpy().tolist() for y in outputs] == [[2, 2, 2], [1, 1, 1], []]
    with pytest.raises(tn.Error, match="'gpu' is not a backend"):
        model.run({"x": x}, device="gpu")


def test_a_queued_run_raises_where_its_output_is_read(tmp_path, device):
    if device == "cpu":
        pytest.skip("a run on the CPU is not queued")
    table = tn.asarray([10.0, 20.0, 30.0])
    model = model_of(tmp_path, lambda i: table[i], {"i": np.zeros(1, np.int64)}, device)
    bad, good = (model.run({"i": np.array([i])}, device=device)["output"] for i in (7, 1))
    assert good.numpy().tolist() == [20]
    with pytest.raises(tn.Error, match="index 7 is out of range"):
        (bad + 1).numpy()


def test_a_session_mixes_queued_runs_with_others(tmp_path, device):
    def add(total, x):
        return {"next": total + x, "twice": 2 * (total + x)}

    inputs = {"total": tn.zeros(4096), "x": tn.zeros(4096)}
    session = model_of(tmp_path, add, inputs, device, state={"total": "next"}).session()
    x = tn.ones(4096, device=device)
    places = [None if i % 7 == 0 else device for i in range(40)]
    outputs = [session.run({"x": x}, device=place)["twice"] for place in places]
    np.testing.assert_array_equal(session.state()["total"], 40)
    for i, (y, place) in enumerate(zip(outputs, places, strict=True)):
        assert y.device == (place or "cpu")
        np.testing.assert_array_equal(y, 2 * (i + 1))


def test_an_input_that_nothing_reads_stays_where_it_is(tmp_path, device):
    inputs = dict.fromkeys(("x", "unread"), (tn.float32, (100,)))
    model = model_of(tmp_path, lambda x, unread: x + 1, inputs, device)
    x = tn.ones(100, device=device)
    (y,) = model.run({"x": x, "unread": x}, device=device).values()
    assert model.telemetry()["bytes_to_host"] == 0
    np.testing.assert_array_equal(y.numpy(), 2)
