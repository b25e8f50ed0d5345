"""Bins, quantiles, sets of rows, losses, resizing and draws, against NumPy and SciPy.

A case is `call`, or `call  =>  reference`. In a reference `xp` is NumPy. The gradients of all are
checked in test_derivative_properties.py.
"""
# ruff: noqa: E501

import numpy as np
import pytest
import scipy.linalg
import scipy.ndimage
import scipy.signal
import scipy.special
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal

import turnout as tn

rng = np.random.default_rng(0)
OPERANDS = {
    "x": rng.normal(size=(7, 4)) * 3,
    "p": rng.uniform(0.01, 0.99, (7, 4)),
    "w": rng.uniform(0.5, 2, 4),
    "v": rng.normal(size=7),
    "holes": np.array([[1, np.nan, 0, 3], [np.nan, 0, 0, np.nan], [2, np.inf, 5, -1]]),
    "labels": np.array([3, 0, 3, 1, 1, 3, 0]),
    "index": rng.integers(0, 7, (7, 4)),
    "rows": rng.integers(0, 2, (9, 3)),
    "others": rng.integers(0, 2, (4, 3)),
    "image": rng.normal(size=(2, 2, 5, 7)),
    "grid": rng.uniform(-1.3, 1.3, (2, 3, 4, 2)),
    "a": rng.normal(size=(3, 4, 4)) * [[[0.01]], [[1]], [[12]]],
    "z": rng.normal(size=(1, 1, 6, 2)) @ [1, 1j],
    "edge": np.array([-1, -1 + 1e-15, -0.5, 0, 1e-200, 1e-8, 0.49, 0.999, 1, 2]),
}


def at(function, start, key, values):
    start = start.copy()
    function.at(start, key, values)
    return start


def first_places(rows, among):
    among = among.tolist()
    return np.array([among.index(row) if row in among else -1 for row in rows.tolist()])


def distinct(rows):
    return np.array(list(dict.fromkeys(map(tuple, rows))))


def pooled(function, image, counts):
    for axis, count in enumerate(counts, 2):
        n = image.shape[axis]
        windows = [range(i * n // count, -(-(i + 1) * n // count)) for i in range(count)]
        image = np.stack([function(image.take(window, axis), axis) for window in windows], axis)
    return image


def sampled(image, grid, mode):
    places = ((grid[..., ::-1] + 1) * image.shape[2:] - 1) / 2
    return np.array(
        [
            [
                scipy.ndimage.map_coordinates(plane, np.moveaxis(own, -1, 0), order=1, mode=mode)
                for plane in planes
            ]
            for planes, own in zip(image, places, strict=True)
        ]
    )


HELPERS = {
    "np": np,
    "scipy": scipy,
    "special": scipy.special,
    "logs": scipy.special.log_softmax(OPERANDS["x"], 1),
    "hot": np.eye(4)[OPERANDS["labels"]],
    **{each.__name__: each for each in (at, first_places, distinct, pooled, sampled)},
}
CASES = """
xp.digamma(x)  =>  special.digamma(x)
xp.erfinv(edge)  =>  special.erfinv(edge)
xp.isclose(holes, holes + 1e-6), xp.isclose(holes, holes, equal_nan=True), xp.allclose(x, x + 0.1, atol=0.2)
xp.nanany(holes, 1), xp.nanall(holes, 0)  =>  [True, False, True], [True, False, False, True]
*xp.histogram(x), *xp.histogram(x, 3, (-2, 2), weights=p), *xp.histogram(x, [-3, 0, 0.5, 4], density=True)
*xp.histogram(labels, 3), *xp.histogram(v[:1], 2), *xp.histogram(v[:0], 2)
xp.bincount(labels), xp.bincount(labels, v, 6), xp.bincount(labels[:0])
xp.bincount(labels, length=2)  =>  np.bincount(labels)[:2]
xp.segment_sum(x, labels - 1, 2), xp.segment_max(x, labels.tolist()), xp.segment_min(labels, labels, 2)  =>  np.stack([x[labels == 1].sum(0), np.zeros(4)]), at(np.maximum, np.full((4, 4), -np.inf), labels, x), [0, 1]
xp.scatter_min(x, 0, index, p), xp.scatter_max(x, 0, index, p)  =>  [at(f, x, (index, range(4)), p) for f in (np.minimum, np.maximum)]
xp.quantile(x, 0.3), xp.quantile(x, [0, 0.45, 1], 0, keepdims=True), xp.percentile(x, p[:2] * 100, 1)
[xp.quantile(x, w / 2, 0, method=each) for each in ("lower", "higher", "nearest", "midpoint")]
xp.nanquantile(holes[:2], 0.4, 1), xp.quantile(holes, 0.2, 1)
xp.interp(x, xp.sort(v), v), xp.interp(x, [-1, 0, 0, 2], w, -5, 5), xp.interp(x, v, v * v, period=1.5), xp.interp(v, v[:1], w[:1])
xp.interp(xp.sort(v), xp.sort(v), v * 1j), xp.interp(holes, [0, 1, 2, 3], holes[2])
xp.linalg.expm(a), xp.linalg.expm(a[1] * 1j)  =>  scipy.linalg.expm(a), scipy.linalg.expm(a[1] * 1j)
[xp.linalg.cho_solve((a[1] + 1j * xp.triu(a[0], 1), lower), w) for lower in (False, True)]  =>  [scipy.linalg.cho_solve((a[1] + 1j * np.triu(a[0], 1), lower), w) for lower in (False, True)]
xp.locate(rows, others, axis=0), xp.isin(rows.T, others.T, axis=1)  =>  first_places(rows, others), first_places(rows, others) >= 0
xp.union1d(others, rows, axis=0, sorted=False, return_indices=True)  =>  (u := distinct([*others, *rows])), first_places(u, others), first_places(u, rows)
xp.union1d(rows.T, others.T, axis=1), xp.union1d(labels, [5, 2], sorted=False)  =>  np.unique([*rows, *others], axis=0).T, [3, 0, 1, 5, 2]
xp.setdiff1d(rows, others, axis=0, sorted=False, return_indices=True)  =>  (u := distinct(rows[first_places(rows, others) < 0])), first_places(u, rows)
xp.intersect1d(rows, others, axis=0, return_indices=True)  =>  (u := np.unique(rows[first_places(rows, others) >= 0], axis=0)), first_places(u, rows), first_places(u, others)
xp.setdiff1d(labels, [0], sorted=False, return_indices=True, size=3)  =>  [3, 1, 0], [0, 3, -1]
xp.nn.leaky_relu(x, 0.2), xp.nn.prelu(x, w), xp.nn.elu(x, 2), xp.nn.celu(x, 2), xp.nn.selu(x)  =>  [np.where(x > 0, x, y) for y in (x * 0.2, x * w, 2 * np.expm1(x), 2 * np.expm1(x / 2))] + [1.0507009873554805 * np.where(x > 0, x, 1.6732632423543772 * np.expm1(x))]
xp.nn.hardtanh(x), xp.nn.relu6(x * 2), xp.nn.hardsigmoid(x), xp.nn.hardswish(x)  =>  x.clip(-1, 1), (x * 2).clip(0, 6), (x / 6 + 0.5).clip(0, 1), x * (x / 6 + 0.5).clip(0, 1)
xp.nn.mish(x), xp.nn.softsign(x), xp.nn.logsigmoid(x * 300), xp.nn.glu(x)  =>  x * np.tanh(np.logaddexp(0, x)), x / (1 + abs(x)), special.log_expit(x * 300), x[:, :2] * special.expit(x[:, 2:])
xp.nn.one_hot(labels, -1), xp.nn.one_hot(labels, 5, dtype=bool)  =>  hot, np.eye(5)[labels]
xp.nn.cross_entropy(x, labels, w), xp.nn.cross_entropy(x, labels, reduction="none", ignore_index=3), xp.nn.cross_entropy(x[0], labels[0])  =>  -(logs * hot * w).sum() / w[labels].sum(), -(logs * hot)[:, :3].sum(1), -logs[0, 3]
xp.nn.cross_entropy(x, labels, w, label_smoothing=0.2, reduction="sum"), xp.nn.cross_entropy(x, p, w, label_smoothing=0.2)  =>  -(logs * w * (hot * 0.8 + 0.05)).sum(), -(logs * w * (p * 0.8 + 0.05)).sum() / 7
xp.nn.cross_entropy(x.T[None], labels[None], reduction="none"), xp.nn.nll_loss(x, labels)  =>  -(logs * hot).sum(1)[None], -(x * hot).sum() / 7
xp.nn.binary_cross_entropy(p, p[::-1], w), xp.nn.binary_cross_entropy(edge[3:9:5], 1 - edge[3:9:5])  =>  -(w * (p[::-1] * np.log(p) + (1 - p[::-1]) * np.log1p(-p))).mean(), 100
xp.nn.binary_cross_entropy_with_logits(x * 300, p, pos_weight=w, reduction="none")  =>  -w * p * special.log_expit(x * 300) - (1 - p) * special.log_expit(-x * 300)
xp.nn.mse_loss(x, p), xp.nn.l1_loss(x, p, reduction="sum"), xp.nn.huber_loss(x, p, "none", 2)  =>  ((x - p) ** 2).mean(), abs(x - p).sum(), special.huber(2, x - p)
xp.nn.adaptive_avg_pool2d(image, (3, 9)), xp.nn.adaptive_max_pool2d(image, 3), xp.nn.interpolate(image, (1, 7), mode="area")  =>  pooled(np.mean, image, (3, 9)), pooled(np.max, image, (3, 3)), image.mean(2, keepdims=True)
xp.nn.interpolate(image, scale_factor=(2, 1 / 3)), xp.nn.interpolate(image, (5, 2), mode="nearest-exact")  =>  image.repeat(2, 2)[..., [0, 3]], image[..., [1, 5]]
[xp.nn.interpolate(image, (10, 4), mode="bilinear", align_corners=each) for each in (True, False)]  =>  [scipy.ndimage.zoom(image, (1, 1, 2, 4 / 7), order=1, mode="nearest", grid_mode=each) for each in (False, True)]
[xp.nn.grid_sample(image, grid, padding_mode=each) for each in ("zeros", "border", "reflection")]  =>  [sampled(image, grid, each) for each in ("grid-constant", "nearest", "reflect")]
xp.nn.conv1d(z, z[..., :2] * 2j, z[0, 0, :1]), xp.nn.conv_transpose1d(z, z.real)  =>  scipy.signal.correlate(z, np.conj(z[..., :2] * 2j), "valid") + z[0, 0, 0], scipy.signal.convolve(z, z.real)
""".strip().splitlines()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("case", CASES, ids=lambda case: case[:40])
def test_values(device, case):
    call, _, reference = case.partition("  =>  ")
    tensors = {name: tn.asarray(x, device=device) for name, x in OPERANDS.items()}
    found = eval(f"({call})", {"xp": tn, **tensors})
    expected = eval(f"({reference or call})", {"xp": np, **OPERANDS, **HELPERS})
    tn.eval(found)
    pairs = (
        [(found, expected)] if isinstance(found, tn.Tensor) else zip(found, expected, strict=True)
    )
    for own, other in pairs:
        assert own.shape == np.shape(other)
        assert_allclose(own, other, rtol=1e-10 if own.dtype != tn.float32 else 1e-6, atol=1e-13)


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        ("xp.bincount(labels - 1)", "an element is negative"),
        ("xp.histogram(holes)", "must be finite"),
        ("xp.histogram(x, v)", "must ascend"),
        ("xp.quantile(x, 1.5)", r"q must lie in \[0, 1\]"),
        ("xp.percentile(x, w * 200)", r"q must lie in \[0, 100\]"),
        ("xp.segment_sum(x, labels[:3], 2)", "do not suit"),
        ("xp.union1d(rows, x, axis=0)", "differ in shape"),
        ("xp.nn.one_hot(labels, 3)", "not below num_classes"),
        ("xp.nn.mse_loss(v, v[:, None])", "the target has the shape"),
        ("xp.nn.cross_entropy(x, labels, reduction='all')", "mean, sum or none"),
        ("xp.nn.interpolate(image)", "either a size or a scale_factor"),
        ("xp.nn.interpolate(image, 3, mode='trilinear')", "no mode for 2 spatial axes"),
        ("xp.random.choice(3, 4, replace=False)", "cannot draw 4 of 3"),
        ("xp.random.choice(7, 2, p=v)", "not negative"),
        ("xp.random.choice(3, 2, False, [0, 1, 0])", "enough of them positive"),
        ("xp.random.gamma(-1)", "not negative"),
        ("xp.random.beta(v, 1)", "finite and positive"),
        ("xp.random.poisson(holes)", "lam must lie in"),
        ("xp.random.poisson(999, dtype=xp.uint8)", "does not fit u8"),
    ],
)
def test_bad_input_is_refused(call, complaint):
    with pytest.raises(tn.Error, match=complaint):
        tn.eval(eval(call, {"xp": tn} | {name: tn.asarray(x) for name, x in OPERANDS.items()}))


def test_an_error_names_its_operation_once():
    with pytest.raises(tn.Error, match=r"^matmul: the contracted sizes differ"):
        tn.ones((2, 3)) @ tn.ones((4, 5))


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64"])
@pytest.mark.parametrize(
    "call",
    [
        "xp.histogram(few, 2)",
        "xp.histogram(times, 4)",
        "xp.histogram(times, [1699999999.5, 1700000010.5, 1700000070.5])",
        "xp.var(times), xp.std(times), xp.nanvar(times), xp.nanstd(times)",
        "xp.cov(times), xp.corrcoef(times, steps % 9)",
        "[xp.interp(times[:5] + 1, times, steps)]",
        "xp.moments(times)  =>  times.mean(), times.var()",
    ],
)
def test_wide_integers_are_not_rounded_to_f32(device, dtype, call):
    steps = np.arange(1000, dtype=dtype)
    few = np.array([0, 5, 2**24 + 1], dtype)
    arrays = {"steps": steps, "few": few, "times": 1_700_000_000 + 7 * steps}
    call, _, reference = call.partition("  =>  ")
    tensors = {name: tn.asarray(x, device=device) for name, x in arrays.items()}
    found = eval(call, {"xp": tn, **tensors})
    expected = eval(reference or call, {"xp": np, **arrays})
    for own, other in zip(found, expected, strict=True):
        assert_allclose(own, other, rtol=1e-6)


def test_erfinv_in_f32(device):
    x = np.concatenate([np.logspace(-30, 0, 300), 1 - np.logspace(-7.2, 0, 300)]).astype("f4")
    assert_allclose(
        tn.erfinv(tn.asarray(x, device=device)), scipy.special.erfinv(x.astype("f8")), 5e-7
    )


def test_polyfit_gives_what_the_covariance_needs():
    x, y = OPERANDS["v"] * 5 + 100, OPERANDS["x"][:, 0]
    fit = tn.polyfit_ex(x, y, 2, centered=True)
    expected, covariance = np.polyfit((x - x.mean()) / x.std(ddof=1), y, 2, cov=True)
    assert_allclose(fit.coefficients, expected)
    assert_allclose(
        tn.linalg.inv(fit.r.T @ fit.r) * fit.residual_norm**2 / fit.degrees_of_freedom, covariance
    )
    assert_allclose(
        tn.polyval(fit.coefficients, x, center=fit.center, scale=fit.scale),
        np.polyval(np.polyfit(x, y, 2), x),
        1e-7,
    )


def test_a_grid_has_its_gradient_on_the_elements_themselves():
    image = tn.asarray([[[[0.0, 1, 4], [3, 5, 9], [7, 11, 20]]]])
    gradient = tn.grad(lambda at: tn.nn.grid_sample(image, at, align_corners=True).sum())
    assert gradient(tn.zeros((1, 1, 1, 2))).ravel().tolist() == [4, 6]


def test_attention_drops_weights(device):
    q, k = (tn.asarray(rng.normal(size=(2, 2, 24, 8)), device=device) for _ in range(2))
    values = tn.tile(tn.eye(24, dtype=q.dtype), (2, 1, 1))

    def attend(values, p):
        generator = tn.random.default_rng(0)
        return tn.nn.scaled_dot_product_attention(q, k, values, None, p, True, generator=generator)

    whole, dropped = attend(values, 0).numpy(), attend(values, 0.25).numpy()
    assert_allclose(dropped, np.where(dropped == 0, 0, whole / 0.75))
    assert np.mean(dropped[whole > 0] == 0) == pytest.approx(0.25, abs=0.05)
    gradient = tn.grad(lambda values: attend(values, 0.25)[..., 0].sum())(values)
    assert_allclose(gradient[..., 0], dropped.sum((0, 2)))


DRAWS = 20_000


@pytest.mark.parametrize("name", ["gamma", "beta"])
def test_continuous_draws_have_their_distributions(device, name):
    first, second = np.array([[0.1, 1, 2.5, 4000], [2, 1, 3, 900]], np.float32)
    draws = getattr(tn.random.default_rng(0), name)(first, second, (DRAWS, 4), device=device)
    for column, a, b in zip(draws.numpy().T, first, second, strict=True):
        exact = scipy.stats.gamma(a, scale=b) if name == "gamma" else scipy.stats.beta(a, b)
        assert scipy.stats.kstest(column, exact.cdf).pvalue > 1e-3


def test_poisson_draws_have_their_distribution(device):
    means = np.array([0, 0.3, 9.9, 10, 75, 1e6, 1e12], np.float32)
    draws = tn.random.default_rng(0).poisson(means, (DRAWS, 7), device=device).numpy()
    assert_array_equal(draws[:, 0], 0)
    assert len(np.unique(draws[:, -1])) > DRAWS * 0.9
    for column, mean in zip(draws.T[1:], means[1:].astype(float), strict=True):
        exact = scipy.stats.poisson(mean)
        levels = exact.cdf(column) - np.random.default_rng(0).random(DRAWS) * exact.pmf(column)
        assert scipy.stats.kstest(levels, "uniform").pvalue > 1e-3


@pytest.mark.parametrize("shape", [1.0, 3.5, 300.0])
def test_a_gamma_draw_keeps_its_rank_as_its_shape_moves(shape):
    shapes = np.full(50, shape)
    draws, slopes = tn.jvp(tn.random.default_rng(0).gamma, shapes, np.ones(50))
    ranks = scipy.special.gammainc(shape, draws.numpy())
    above, below = (scipy.special.gammaincinv(shape + step, ranks) for step in (1e-5, -1e-5))
    assert_allclose(slopes, (above - below) / 2e-5, rtol=1e-5)


def test_the_gradient_of_a_mean_of_beta_draws():
    def mean(p):
        return tn.random.default_rng(0).beta(p[0], p[1], DRAWS).mean()

    assert_allclose(tn.jit(tn.grad(mean))(tn.asarray([0.5, 1.5])), [0.375, -0.125], atol=0.01)


def test_choices(device):
    generator, p = tn.random.default_rng(0), np.array([0, 0.2, 0, 0.5, 0.3, 0], np.float32)
    shares = tn.bincount(generator.choice(6, DRAWS, p=p, device=device), length=6) / DRAWS
    assert_allclose(shares, p, rtol=0.05)
    pairs = tn.vmap(lambda _: generator.choice(6, 2, False, p, device=device))(
        tn.zeros(DRAWS)
    ).numpy()
    assert (pairs[:, 0] != pairs[:, 1]).all()
    assert np.mean((pairs == [3, 1]).all(1)) == pytest.approx(0.5 * 0.2 / 0.5, rel=0.05)
    columns = generator.choice(OPERANDS["x"], (2, 2), replace=False, axis=1).numpy()
    assert_array_equal(np.sort(columns.reshape(7, 4)), np.sort(OPERANDS["x"]))


def test_k_of_a_permutation_are_its_start_and_cost_only_k():
    whole, start = (tn.random.default_rng(1).permutation(20, k=k) for k in (None, 5))
    assert_array_equal(start, whole[:5])
    few = tn.random.permutation(10**12, k=1000).numpy()
    assert len(set(few)) == 1000 and few.max() > 10**11
