import numpy as np
import onnxruntime
import pytest
from classical_cases import CLASSICAL

import turnout as tn
import turnout.ort


def results(runtime, case, x=None):
    session = runtime.InferenceSession(case.model().SerializeToString())
    return session.run(None, {"x": case.x if x is None else x})


def changed(name, **attributes):
    return CLASSICAL[name]._replace(attributes=CLASSICAL[name].attributes | attributes)


@pytest.mark.parametrize("name", CLASSICAL)
def test_an_operator_matches_onnx_runtime(name):
    found, expected = (results(runtime, CLASSICAL[name]) for runtime in (turnout.ort, onnxruntime))
    for ours, theirs in zip(found, expected, strict=True):
        assert len(np.unique(theirs)) > 1
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5, strict=True)


@pytest.mark.parametrize(
    "name, attributes, message",
    [
        ("newer trees", {"nodes_falsenodeids": [0] * 10}, "cycle"),
        ("newer trees", {"nodes_truenodeids": [99] * 10}, "does not exist"),
        ("newer trees", {"nodes_featureids": [4] * 10}, "5 features"),
        ("newer trees", {"nodes_trueleafs": [1]}, "expected 10"),
        ("newer trees", {"n_targets": 1}, "no target 1"),
        ("trees SUM", {"n_targets": 2**40}, "cannot have"),
        ("machine RBF", {"vectors_per_class": [3, 3, 3, 3]}, "does not suit"),
        ("linear NONE", {"coefficients": [1.0] * 7}, "do not make 3 rows"),
        ("one hot", {"zeros": 0}, "no known category"),
    ],
)
def test_a_broken_model_is_refused(name, attributes, message):
    with pytest.raises(tn.Error, match=message):
        results(turnout.ort, changed(name, **attributes))


def test_the_newer_trees_number_their_transforms_as_onnx_does():
    """ONNX Runtime takes 1 for the logistic function."""
    powers = np.exp(results(onnxruntime, CLASSICAL["newer trees"])[0])
    (found,) = results(turnout.ort, changed("newer trees", post_transform=1))
    np.testing.assert_allclose(found, powers / powers.sum(1, keepdims=True), rtol=1e-5)


def test_a_tie_of_votes_goes_to_the_first_class():
    """The two classes get the same votes from different trees, whose sums may round apart."""
    trees, random = list(range(100)), np.random.default_rng(0)
    stumps = {f"nodes_{name}": [0] * 100 for name in ("nodeids", "featureids", "truenodeids")}
    stumps |= {"nodes_falsenodeids": [0] * 100, "nodes_treeids": trees, "nodes_values": [0.0] * 100}
    stumps |= {"nodes_modes": ["LEAF"] * 100, "classlabels_int64s": [5, 6, 7]}
    stumps |= {"class_treeids": trees, "class_nodeids": [0] * 100, "class_weights": [0.01] * 100}
    for _ in range(8):
        votes = {"class_ids": random.permutation([0] * 37 + [1] * 37 + [2] * 26).tolist()}
        case = CLASSICAL["votes"]._replace(attributes=stumps | votes)
        assert set(results(turnout.ort, case)[0]) == {5}
