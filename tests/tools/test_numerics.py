"""A contest that is wrong or broken must earn no ratio, and must not stop the others."""

import importlib

import numpy
import pytest

from tools.numerics import gpt
from tools.numerics.contest import Contest
from tools.numerics.turns import against_cuda, run_workload


def contest(name, result, **options):
    peers = {"peer": lambda: [1.0, 2.0]}
    return Contest(name, lambda: result, peers, 1e-3, peers_on_cpu=False, **options)


def broken():
    raise TypeError("no such option")


def test_failures_are_reported_and_spare_the_rest(capsys):
    def workload(device):
        if device == "vulkan":
            raise RuntimeError("no driver")
        yield contest("wrong", [1.0, 2.1])
        yield contest("undefined", [1.0, 2.0], error=lambda: numpy.nan)
        yield "broken", broken
        yield "right", lambda: contest("right", [1.0, 2.0], remark=lambda ms: "a rate")

    assert not run_workload("all", workload, ["vulkan", "cpu"], 1, 1e-3)
    printed = capsys.readouterr()
    (line,) = printed.out.splitlines()
    assert line.startswith("right on cpu: ") and "x peer" in line and "a rate" in line
    expected = [
        "all on vulkan: RuntimeError: no driver",
        "wrong on cpu: ArithmeticError: the result differs from peer's by 4.5e-02",
        "undefined on cpu: ArithmeticError: the result differs from peer's by nan",
        "broken on cpu: TypeError: no such option",
    ]
    for found, start in zip(printed.err.splitlines(), expected, strict=True):
        assert found.startswith(f"error: {start}")


def test_vulkan_is_compared_where_both_backends_passed():
    times = {"vulkan": {"a": 1.0, "b": 4.0, "c": 9.0}, "cuda": {"a": 1.0, "b": 1.0}}
    line = "vulkan against our CUDA: geometric mean 0.50 over 2, least 0.25 (b)"
    assert against_cuda(times) == [line]


def test_model_has_the_parameters_of_gpt2():
    layers, width, context, vocabulary = 2, 8, 4, 10
    parameters = list(gpt.initial_parameters(gpt.Sizes(layers, width, 2, 1, context, vocabulary)))
    expected = layers * (12 * width**2 + 13 * width) + (vocabulary + context + 2) * width
    assert sum(each.size for each in parameters) == expected
    assert {each.dtype for each in parameters} == {numpy.dtype(numpy.float32)}


@pytest.mark.parametrize(
    ("name", "count"), [("bandwidth", 18), ("calls", 3), ("half_products", 2), ("training", 1)]
)
def test_small_workloads_agree_with_pytorch(name, count, capsys):
    pytest.importorskip("torch")
    workload = getattr(importlib.import_module(f"tools.numerics.{name}"), name)
    assert run_workload(name, workload, ["cpu"], 1, 1e-3)
    assert capsys.readouterr().out.count(" on cpu: ") == count


def test_placement_agrees_with_both_devices(capsys):
    from tools.numerics.placement import placement

    assert run_workload("placement", lambda gpu: placement(gpu, small=True), ["vulkan"], 1, 1e-3)
    assert capsys.readouterr().out.count("x vulkan") == 12
