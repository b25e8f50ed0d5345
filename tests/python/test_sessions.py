"""The state that a session keeps between runs."""

import numpy as np
import pytest

import turnout as tn


def test_a_session_can_be_forked_and_checks_what_it_gets(tmp_path):
    def step(cache, value, position):
        cache = tn.write_slice(cache, value, position, axis=0)
        return {"next": cache, "total": tn.sum(cache)}

    inputs = {"cache": tn.zeros(8), "value": tn.zeros(1), "position": tn.asarray(0)}
    tn.compile(step, tmp_path / "step.plan", inputs=inputs, state={"cache": "next"})
    model = tn.load(tmp_path / "step.plan")
    first, given = model.session(), {"value": [3.0], "position": 1}
    first.run({"value": [2.0], "position": 0})
    assert model.session(first.state()).run(given)["total"] == 5
    assert model.run(given | first.state())["total"] == 5
    assert first.run(given | {"position": 2})["total"] == 5
    with pytest.raises(tn.Error, match=r"out of range for size [89]"):
        first.run(given | {"position": 8})
    with pytest.raises(tn.Error, match="no input 'cache'"):
        first.run(given | first.state())
    with pytest.raises(tn.Error, match="'value' is not a part of the model's state"):
        model.session({"value": [1.0]})
    with pytest.raises(tn.Error, match=r"'cache': expected f32\[8\]"):
        model.session({"cache": np.zeros(3, np.float32)})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"state": {"y": "output"}}, "there is no input 'y'"),
        ({"state": {"x": "outptu"}}, "there is no output 'outptu'.*output"),
        ({"state": {"x": "output"}}, r"is f32\[3\], but the output 'output' is f32\[\]"),
    ],
)
def test_a_wrong_state_is_refused(tmp_path, options, message):
    with pytest.raises(tn.Error, match=message):
        tn.compile(tn.sum, tmp_path / "f.plan", inputs={"x": (tn.float32, (3,))}, **options)
