"""A valid model with one value made awkward is compiled or refused, and nothing worse."""

from collections import Counter

from samples import awkward_models

import turnout as tn


def test_each_is_compiled_or_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("TURNOUT_CACHE_DIR", str(tmp_path / "cache"))
    outcomes = Counter()
    for number, model in enumerate(awkward_models(600, seed=1)):
        (path := tmp_path / f"{number}.onnx").write_bytes(model)
        try:
            tn.compile(path, tmp_path / "model.plan", targets="cpu")
            outcomes["compiled"] += 1
        except tn.Error as error:
            assert error.code != "internal", error
            outcomes["refused"] += 1
    assert min(outcomes["compiled"], outcomes["refused"]) > 100
