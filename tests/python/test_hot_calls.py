"""A call that keeps coming gets a plan of its own, which never gives a stale result."""

import time

import numpy as np
import pytest
from numpy.testing import assert_allclose
from onnx import TensorProto, helper, numpy_helper

import turnout as tn

RNG = np.random.default_rng(0)
X = RNG.normal(size=(12, 1024)).astype(np.float32)
WEIGHT_BYTES = 4 * 1024 * 1024


def draw():
    return RNG.normal(size=(1024, 1024)).astype(np.float32) / 32


@tn.jit
def layer(x, weight):
    return tn.tanh(x @ weight.T)


def check(x, weight, values):
    assert_allclose(layer(tn.asarray(x), weight).numpy(), np.tanh(x @ values.T), atol=1e-5)


def packs(x, weight):
    """Whether this call lays out its weight."""
    tn.reset_telemetry()
    tn.eval(layer(tn.asarray(x), weight))
    return set(tn.telemetry()["kernels"]) != {"cpu.matmul"}


def heat(*calls):
    """Repeats them until none packs."""
    end = time.monotonic() + 120
    while sum(packs(*call) for call in calls):
        assert time.monotonic() < end


@pytest.fixture(autouse=True)
def no_plans():
    tn.release_memory()


def test_weights_are_packed_once_and_go_with_their_tensor():
    values = draw()
    weight = tn.asarray(values)
    assert packs(X, weight)
    before = tn.memory_use("cpu").in_use
    heat((X, weight))
    check(X, weight, values)
    assert tn.memory_use("cpu").in_use >= before + WEIGHT_BYTES
    weight[3] = 0
    values[3] = 0
    check(X, weight, values)
    assert tn.memory_use("cpu").in_use < before + 2 * WEIGHT_BYTES
    del weight
    assert tn.memory_use("cpu").in_use < before + WEIGHT_BYTES


def test_each_set_of_weights_has_its_plan_for_every_batch():
    arrays = [draw(), draw()]
    first, second = map(tn.asarray, arrays)
    heat((X, first))
    heat((X, first), (X[:9], first), (X, second))
    assert not packs(X[:11], first)
    for rows in (9, 11, 12):
        check(X[:rows], first, arrays[0])
        check(X[:rows], second, arrays[1])


def test_shared_memory_and_deterministic_calls_keep_the_general_plan():
    values = draw()
    shared, steady, own = tn.from_dlpack(values), tn.asarray(values), tn.asarray(values)
    while packs(X, own):
        for _ in range(3):
            assert packs(X, shared)
            with tn.options(deterministic=True):
                assert packs(X, steady)
    values[0] = 1
    check(X, shared, values)


def test_packed_weights_give_way_under_a_limit():
    values = draw()
    weight = tn.asarray(values)
    heat((X, weight))
    tn.set_memory_limit("cpu", tn.memory_use("cpu").in_use + WEIGHT_BYTES // 2)
    try:
        doubled = (weight * 2).numpy()
    finally:
        tn.set_memory_limit("cpu", 2**63 - 1)
    assert (doubled == 2 * values).all()
    assert packs(X, weight)
    check(X, weight, values)


def test_a_model_gets_a_program_for_a_hot_shape_and_keeps_counting(tmp_path):
    weights = draw()
    ports = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n", 1024])] for name in "xy"]
    nodes = [helper.make_node("MatMul", ["x", "w"], ["y"])]
    graph = helper.make_graph(nodes, "layer", *ports, [numpy_helper.from_array(weights, "w")])
    (tmp_path / "layer.onnx").write_bytes(helper.make_model(graph).SerializeToString())
    model = tn.load(tmp_path / "layer.onnx", "cpu")
    runs, end = 0, time.monotonic() + 120
    # Each program records its commands once for a shape.
    while runs - model.telemetry()["cache_hits"] < 2:
        assert time.monotonic() < end
        model.run({"x": X})
        runs += 1
    for x in (X, X[:5], X):
        assert_allclose(model.run({"x": x})["y"].numpy(), x @ weights, atol=1e-5)
    assert model.telemetry()["runs"] == runs + 3
    assert model.inputs[0].shape[0] == "n"
