"""Loops whose vectors turn, stride or meet a border, at sizes that span several tiles."""

import itertools

import numpy as np
import pytest

import turnout as tn

random = np.random.default_rng(0)


def numbers(shape, dtype):
    return random.integers(0, 2 if dtype == np.bool_ else 100, shape).astype(dtype)


@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.float16, np.float32, np.int64])
def test_movement(dtype):
    x, y = numbers((2, 70, 131), dtype), numbers((2, 131, 70), dtype)
    rows = random.integers(-131, 131, 90)

    def moved(xp, x, y, rows):
        turned, other = xp.swapaxes(x, 1, 2), xp.swapaxes(y, 1, 2)
        return [
            turned,
            xp.maximum(x, other),
            xp.swapaxes(xp.maximum(x, xp.flip(x, axis=1)), 1, 2),
            xp.take(turned, rows, axis=1),
            xp.roll(x, 37, axis=2),
            xp.pad(x, ((0, 0), (1, 2), (19, 3)), mode="reflect"),
            *(x[..., ::step] for step in (-1, 2, 3, 4)),
            xp.swapaxes(x[:, :3], 1, 2),
        ]

    found = moved(tn, *map(tn.asarray, (x, y, rows)))
    for one, expected in zip(found, moved(np, x, y, rows), strict=True):
        np.testing.assert_array_equal(one.numpy(), expected)


def test_an_index_out_of_range_is_found_in_a_tile():
    x = tn.asarray(numbers((70, 131), np.float32))
    with pytest.raises(tn.Error, match="131"):
        tn.take(x.T, tn.asarray(np.arange(60, 132)), axis=0).numpy()


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32])
def test_rows_are_scanned_in_order(dtype):
    x = (100 * random.standard_normal((3, 7, 601))).astype(dtype)
    np.testing.assert_array_equal(tn.cumsum(tn.asarray(x), axis=2).numpy(), np.cumsum(x, axis=2))
    values, places = (each.numpy() for each in tn.cummax(tn.asarray(x), axis=2))
    np.testing.assert_array_equal(values, np.maximum.accumulate(x, axis=2))
    np.testing.assert_array_equal(np.take_along_axis(x, places, 2), values)


def test_the_first_extreme_of_a_long_row(device):
    length = 64 * 2048 + 777
    x = numbers((5, length), np.float32)
    x[0, [5000, 5001, 90_000]] = 100
    x[1, -1] = 100  # in no whole block
    x[2, [70_000, 3000, -2]] = 100, np.nan, np.nan
    x[3] = -np.inf
    x[4, -2] = np.nan
    for name in ("argmax", "argmin"):
        found = getattr(tn, name)(tn.asarray(x, device=device), axis=1).numpy()
        assert found.dtype == np.int64
        np.testing.assert_array_equal(found, getattr(np, name)(x, axis=1))


@pytest.mark.parametrize("length", [333, 999])
def test_topk_of_rows_with_ties(length):
    x = numbers((4, length), np.float32)
    expected = np.argsort(-x, axis=1, kind="stable")[:, :10]
    np.testing.assert_array_equal(tn.topk(tn.asarray(x), 10)[1].numpy(), expected)


@pytest.mark.parametrize(("side", "columns"), [(1, 1), (3, 2), (6, 1)])
def test_many_small_systems(side, columns):
    # The diagonal is no pivot, since the large elements lie in rows that are shuffled.
    a = random.standard_normal((2, 600, side, side)) + 4 * side * np.eye(side)
    a = np.take_along_axis(a, random.random((2, 600, side, 1)).argsort(axis=2), 2)
    b = random.standard_normal((2, 600, side, columns))
    x = np.linalg.solve(a, b)
    np.testing.assert_allclose(tn.linalg.solve(tn.asarray(a), tn.asarray(b)).numpy(), x, atol=1e-13)
    if side != 3:
        return
    gradient = tn.grad(lambda b: tn.sum(tn.linalg.solve(tn.asarray(a), b)))(tn.asarray(b))
    np.testing.assert_allclose(gradient.numpy(), np.linalg.solve(a.mT, np.ones_like(b)), atol=1e-13)
    a[1, 77, :, 1] = 0
    with pytest.raises(tn.Error, match="singular"):
        tn.linalg.solve(tn.asarray(a), tn.asarray(b)).numpy()


@pytest.mark.parametrize("largest", [2**20 - 6, 2**20 - 5, 2**63 - 1])
def test_isin_on_both_sides_of_its_table(largest):
    members = np.array([-5, 3, 1000, largest])
    x = random.integers(-2000, 2000, 1 << 17)
    x[:5] = largest, largest - 1, 2**20 - 4, -(2**63), 2**63 - 2
    found = tn.isin(tn.asarray(x), tn.asarray(members))
    np.testing.assert_array_equal(found.numpy(), np.isin(x, members))


@pytest.mark.parametrize("shape", [(37, 70), (64, 33)])
def test_complex_numbers_turn_in_tiles(shape):
    rng = np.random.default_rng(0)
    z = (rng.normal(size=shape) + 1j * rng.normal(size=shape)).astype(np.complex64)
    for formula in (
        lambda xp, z: z.T,
        lambda xp, z: (z + xp.conj(z[:, ::-1]) * 2 + xp.roll(z, 1, 1)).T,
        lambda xp, z: xp.real(z)[:, ::-2] + 1,
    ):
        np.testing.assert_allclose(formula(tn, tn.asarray(z)).numpy(), formula(np, z), atol=1e-6)


def test_a_product_that_is_stored_turned_is_transposed_apart(tmp_path):
    rng = np.random.default_rng(0)
    shapes = {"x": (2, 900, 16), "w": (16, 70), "other": (2, 70, 900)}
    given = {name: rng.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}

    def turned(x, w, other, xp=tn):
        return xp.exp(x @ w / 8).mT + other

    # A target has nominal rates, so the choice does not depend on this machine.
    tn.compile(turned, tmp_path / "turned.plan", inputs=given, targets="cpu:x86-64-v3")
    model = tn.load(tmp_path / "turned.plan")
    (found,) = model.run(given).values()
    np.testing.assert_allclose(found.numpy(), turned(**given, xp=np), atol=1e-5)
    assert model.telemetry()["recent"][-1]["kernel"] == "cpu.map"


def test_so_is_one_in_bf16_without_another_rounding(tmp_path):
    x, weights, bias = (numbers(shape, np.float32) for shape in ((900, 16), (16, 70), 70))
    plan = tmp_path / "turned.plan"
    options = {"inputs": {"x": x}, "targets": "cpu:x86-64-v3", "compute": "bf16"}
    tn.compile(lambda x: (x @ tn.asarray(weights) + bias).T * 2, plan, **options)
    model = tn.load(plan)
    (found,) = model.run({"x": x}).values()
    np.testing.assert_array_equal(found.numpy(), (x @ weights + bias).T * 2)
    assert model.telemetry()["recent"][-1]["kernel"] == "cpu.map"


@pytest.mark.parametrize("columns", [2, 3, 8])
@pytest.mark.parametrize("name", ["sum", "max", "min"])
def test_reductions_down_a_narrow_matrix(device, name, columns):
    x = numbers((40_003, columns), np.float32) + 1
    x[-1] = np.arange(columns) * 200
    found = getattr(tn, name)(tn.asarray(x, device=device), axis=0)
    np.testing.assert_array_equal(found.numpy(), getattr(np, name)(x, axis=0))


def test_a_depthwise_convolution_of_an_image_beyond_the_cache():
    x, weights = numbers((1, 150, 151, 50), np.float32), numbers((50, 1, 3, 3), np.float32)
    y = tn.nn.conv2d(tn.moveaxis(tn.asarray(x), -1, 1), weights, stride=2, padding=1, groups=50)
    padded = np.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))[:, ::2, ::2]
    expected = (windows * weights[:, 0]).sum(axis=(-2, -1))
    np.testing.assert_array_equal(tn.moveaxis(y, 1, -1).numpy(), expected)


@pytest.mark.parametrize("rows", [1, 8])
def test_a_few_rows_times_a_deep_matrix_keep_their_accuracy(rows):
    left, right = random.random((rows, 32768), np.float32), random.random((32768, 260), np.float32)
    with tn.options(deterministic=True):  # so that the sizes are fixed
        found = tn.asarray(left, device="cpu") @ tn.from_dlpack(right)
    exact = left.astype(np.float64) @ right
    np.testing.assert_allclose(found.numpy(), exact, rtol=8 * np.finfo(np.float32).eps)


@pytest.mark.parametrize("turned", [False, True])
def test_a_product_compiled_for_a_few_rows_serves_any_number(turned):
    product = tn.jit(lambda x, y: x @ (y.T if turned else y) + 1)
    stored = numbers((301, 530) if turned else (530, 301), np.float32)
    for rows in (3, 1, 2, 4, 7, 8, 9):
        left = numbers((rows, 530), np.float32)
        found = product(tn.asarray(left, device="cpu"), tn.from_dlpack(stored))
        np.testing.assert_array_equal(found.numpy(), left @ (stored.T if turned else stored) + 1)


@pytest.mark.parametrize("target", ["cpu:x86-64-v3", "cpu"])
@pytest.mark.parametrize("count", [1, 63, 64, 1001])
def test_a_binary_search_takes_one_pass_over_its_values(tmp_path, target, count):
    rng = np.random.default_rng(0)
    edges = np.sort(np.append(rng.normal(size=9998), [np.nan, np.inf])).astype(np.float32)
    values = rng.choice([*edges[::97], *rng.normal(size=99), np.nan, -np.inf, np.inf], count)
    given = {"edges": edges, "values": values.astype(np.float32)}
    tn.compile(tn.searchsorted, tmp_path / "search.plan", inputs=given, targets=target)
    model = tn.load(tmp_path / "search.plan")
    (found,) = model.run(given).values()
    np.testing.assert_array_equal(found.numpy(), np.searchsorted(*given.values()))
    assert len(model.telemetry()["recent"]) <= 2  # the other step looks at one edge


@pytest.mark.parametrize("order", list(itertools.permutations(range(4)))[1::2])
def test_indexing_a_transposed_array_and_its_gradient(order):
    rng = np.random.default_rng(0)
    x = rng.integers(-9, 9, (8, 9, 10, 11)).astype(np.float32)
    rows, columns, full = rng.integers(-8, 8, (3, 1)), rng.integers(0, 8, 5), np.s_[:]
    keys = [(full, rows), (full, full, rows, columns), (full, columns, columns), (..., columns)]
    changes = [rng.integers(-9, 9, x.transpose(order)[key].shape) for key in keys]

    def picked(x):
        return [tn.permute_dims(x, order)[key] for key in keys]

    # With its second axis last in memory, as the channels of an image are.
    given = [
        tn.moveaxis(tn.asarray(np.moveaxis(each, 1, -1).astype("f", order="C")), -1, 1)
        for each in changes
    ]
    results, (gradient,) = tn.vjp(picked, (tn.asarray(x),), given)
    tn.eval(results, gradient)
    expected = np.zeros_like(x)
    for key, result, change in zip(keys, results, changes, strict=True):
        np.testing.assert_array_equal(result.numpy(), x.transpose(order)[key])
        np.add.at(expected.transpose(order), key, change)
    np.testing.assert_array_equal(gradient.numpy(), expected)
