"""Programs whose cost once grew far faster than their size. Each test counts work, not time."""

from functools import partial

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import turnout as tn

PARTS = 2000


@pytest.fixture
def kernels_compiled(tmp_path, monkeypatch, device):
    """Counts the files that an empty cache gains."""
    folder = tmp_path / "cache"
    monkeypatch.setenv("TURNOUT_CACHE_DIR", str(folder))
    tn.release_memory()
    tn.eval(tn.asarray(np.zeros(3, "f"), device=device) + 1)  # measures the device

    def count():
        return sum(path.is_file() for path in folder.rglob("*"))

    before = count()
    return lambda: count() - before


def counted(name, action):
    before = getattr(tn.statistics(), name)
    result = action()
    return getattr(tn.statistics(), name) - before, result


def parts_along(axis, is_equal=False, count=PARTS):
    generator = np.random.default_rng(0)
    shapes = [[3, 2, 5] for _ in range(count)]
    for shape in shapes:
        shape[axis] = 4 if is_equal else int(generator.integers(0, 200))
    return [generator.standard_normal(shape, np.float32) for shape in shapes]


@pytest.mark.parametrize("count", [200, PARTS])
@pytest.mark.parametrize(("axis", "is_equal"), [(0, True), (0, False), (1, False), (2, False)])
def test_the_parts_of_a_concat_share_kernels(device, kernels_compiled, count, axis, is_equal):
    arrays = parts_along(axis, is_equal, count)
    parts = [tn.asarray(array, device=device) for array in arrays]
    launches, found = counted(
        "launches", lambda: (tn.concat([tn.tanh(x) * 2 for x in parts], axis=axis) + 1).numpy()
    )
    np.testing.assert_allclose(found, np.tanh(np.concatenate(arrays, axis)) * 2 + 1, atol=2e-6)
    assert 0 < kernels_compiled() <= 24
    assert launches <= 64


@pytest.mark.parametrize("axis", [0, 2])
def test_the_gradient_of_a_concat_shares_kernels(device, kernels_compiled, axis):
    arrays = parts_along(axis)
    gradient = tn.grad(lambda parts: tn.sum(tn.concat(parts, axis=axis) ** 2))
    found = gradient([tn.asarray(array, device=device) for array in arrays])
    tn.eval(found)
    for one, array in zip(found, arrays, strict=True):
        np.testing.assert_array_equal(one.numpy(), 2 * array)
    assert 0 < kernels_compiled() <= 24


@pytest.mark.parametrize("is_open", [False, True])
def test_the_parts_of_an_onnx_concat_share_kernels(device, kernels_compiled, tmp_path, is_open):
    arrays = {f"x{i}": array for i, array in enumerate(parts_along(1, count=1000))}
    inputs = [
        helper.make_tensor_value_info(name, TensorProto.FLOAT, (3, name, 5) if is_open else x.shape)
        for name, x in arrays.items()
    ]
    nodes = [helper.make_node("Relu", [name], [f"{name}+"]) for name in arrays]
    nodes.append(helper.make_node("Concat", [f"{name}+" for name in arrays], ["all"], axis=1))
    nodes.append(helper.make_node("Neg", ["all"], ["y"]))
    output = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
    graph = helper.make_graph(nodes, "joining", inputs, [output])
    path = tmp_path / "joining.onnx"
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)]), path)
    found = tn.load(path, device).run(arrays)["y"].numpy()
    np.testing.assert_array_equal(found, -np.maximum(np.concatenate([*arrays.values()], 1), 0))
    assert 0 < kernels_compiled() <= 24


@pytest.mark.parametrize("dtype", ["int8", "float16", "complex64", "bool"])
def test_a_concat_of_many_views(device, dtype):
    whole = (np.arange(90 * 7).reshape(90, 7) % 11).astype(dtype)

    def joined(module, x):
        parts = [x[i : i + 1 + i % 5, ::-1].T for i in range(80)]
        parts += [module.broadcast_to(x[i, 0], (7, i)) for i in range(5)]
        return module.concat(parts, axis=1)

    found = joined(tn, tn.asarray(whole, device=device))
    np.testing.assert_array_equal(found.numpy(), joined(np, whole))


@pytest.mark.parametrize("draw", [tn.random.uniform, tn.random.normal])
@pytest.mark.parametrize("draws", [2, 6])
def test_random_draws_fuse_with_their_mean(tmp_path, draw, draws):
    count = 1 << 22

    def estimate(limit):
        return tn.mean(
            tn.astype(sum(draw(size=count) ** 2 for _ in range(draws)) < limit, tn.float32)
        )

    launches, found = counted("launches", lambda: estimate(1).item())
    assert launches == 2  # the pieces, and their sum
    exact = {
        (tn.random.uniform, 2): np.pi / 4,
        (tn.random.uniform, 6): np.pi**3 / 6 / 64,
        (tn.random.normal, 2): 1 - np.exp(-0.5),
        (tn.random.normal, 6): 1 - np.exp(-0.5) * (1 + 0.5 + 0.125),
    }[draw, draws]
    assert found == pytest.approx(exact, abs=6 * np.sqrt(exact / count))


PICKS = {
    "row": lambda x, i: x[i],
    "two rows": lambda x, i: x[i] * x[(i + 1) % 6],
    "column": lambda x, i: x[:, i],
    "row of a transpose": lambda x, i: x.T[i],
    "part of a row": lambda x, i: x[i, 1:4],
    "row and all": lambda x, i: x[i] * tn.sum(x),
    "inner scan": lambda x, i: tn.scan(lambda c, j: (c * x[i, j] + 1, None), x[0, 0], tn.arange(6))[
        0
    ],
}


@pytest.mark.parametrize("pick", PICKS)
def test_the_gradient_of_a_scan_that_indexes(device, pick):
    x = tn.asarray(np.random.default_rng(0).standard_normal((6, 6), np.float32), device=device)

    def step(carry, x, i):
        return tn.sin(carry + tn.sum(PICKS[pick](x, i)))

    def scanned(x):
        return tn.scan(lambda c, i: (step(c, x, i), None), tn.zeros(()), tn.arange(6))[0]

    def unrolled(x):
        carry = tn.zeros(())
        for i in range(6):
            carry = step(carry, x, i)
        return carry

    np.testing.assert_allclose(
        tn.grad(scanned)(x).numpy(), tn.grad(unrolled)(x).numpy(), rtol=1e-4, atol=1e-5
    )


STEPS = {
    "its sum": lambda xp, total, x: (total + x, xp.sum(total + x)),
    "the old sum": lambda xp, total, x: (total + x, xp.sum(total * (total + x))),
    "a product": lambda xp, total, x: (total @ total + x, xp.sum(total)),
    "a transpose": lambda xp, total, x: (total.T + x, total[0, 1]),
}


@pytest.mark.parametrize("step", STEPS)
def test_a_state_that_is_read_while_it_is_replaced(device, tmp_path, step):
    x = np.arange(16, dtype="f").reshape(4, 4) / 16
    path = tmp_path / "step.plan"
    inputs, state = {"total": x, "x": x}, {"total": "output0"}
    tn.compile(partial(STEPS[step], tn), path, inputs=inputs, state=state, device=device)
    session, total = tn.load(path, device).session(), np.zeros_like(x)
    for _ in range(3):
        total, expected = STEPS[step](np, total, x)
        assert session.run({"x": x})["output1"].item() == pytest.approx(expected, rel=1e-6)
    np.testing.assert_allclose(session.state()["total"].numpy(), total, rtol=1e-6)


def test_a_growing_size_is_planned_again_a_few_times():
    zeros = np.zeros(1 << 28, "i1")

    def compilations(sizes):
        def run():
            for size in sizes:
                assert tn.sum(tn.from_dlpack(zeros[:size]) == 0).item() == size

        return counted("compilations", run)[0]

    tn.release_memory()
    assert compilations([10, 1000, 100_000]) == 1
    assert compilations([int(1.5**power) for power in range(30, 48)]) == 1
    assert compilations([10, 1 << 28, 1000]) == 0


def test_a_reduction_of_an_open_size_stores_no_operand(tmp_path):
    path, count = tmp_path / "count.plan", 1 << 24
    tn.compile(lambda x: tn.sum(x == 0), path, inputs={"x": (tn.int8, ("n",))}, device="cpu")
    model = tn.load(path)
    assert model.run({"x": np.zeros(count, "i1")})["output"].item() == count
    assert 0 < sum(model.telemetry()["peak_bytes"].values()) < count // 100


@pytest.mark.parametrize("view", [lambda x: x, lambda x: x.T, lambda x: x[None, :, None]])
def test_outputs_that_share_an_operand_are_one_kernel_if_they_index_it_alike(device, view):
    a, b = np.random.default_rng(0).standard_normal((2, 8, 8), np.float32)

    def outputs(xp, a, b):
        shared = xp.tanh(a) * b
        return shared + a, xp.sin(view(shared))

    found = outputs(tn, tn.asarray(a, device=device), tn.asarray(b, device=device))
    before = tn.statistics().launches
    tn.eval(found)
    assert view(a) is not a or tn.statistics().launches - before == 1
    for own, expected in zip(found, outputs(np, a, b), strict=True):
        np.testing.assert_allclose(own.numpy(), expected, atol=1e-6)


def test_a_test_of_one_number_gets_no_kernel_of_its_own(device):
    inputs = {"x": np.arange(-500, 500), "y": np.array(-7)}
    model = tn.load(lambda x, y: x % y, inputs=inputs, device=device)
    (found,) = model.run(inputs).values()
    np.testing.assert_array_equal(found.numpy(), inputs["x"] % -7)
    kernels = model.telemetry()["kernels"]
    assert sum(each["launches"] for name, each in kernels.items() if name != "copy") == 1
