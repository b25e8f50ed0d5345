"""Long recursive filters, and the kernels that SciPy has no counterpart for."""

import numpy as np
import pytest
import scipy.signal
from numpy.testing import assert_allclose, assert_array_equal

import turnout as tn

SAMPLES = 20_003
NOISE = np.random.default_rng(0).normal(size=SAMPLES)

# All are of order 8, so that one plan serves them. Each is hard for some parallel method.
DESIGNS = {
    "low": scipy.signal.butter(8, 0.05),
    "high": scipy.signal.butter(8, 0.05, "high"),
    "band": scipy.signal.butter(4, [0.49, 0.51], "band"),
    "elliptic": scipy.signal.ellip(8, 1, 60, 0.2),
    "comb": ([1] + [0] * 8, [1] + [0] * 7 + [-0.99]),
    "integrator": ([1] + [0] * 8, [1, -2, 1] + [0] * 6),
    "narrow": scipy.signal.butter(8, 0.02),
}


@pytest.mark.parametrize("design", DESIGNS)
def test_a_long_signal_is_as_accurate_as_in_scipy(design, device):
    b, a = (np.array(each, float) for each in DESIGNS[design])
    x = NOISE[:3001]
    exact = scipy.signal.lfilter(*(each.astype(np.longdouble) for each in (b, a, x)))
    found = tn.signal.lfilter(b, a, tn.asarray(x, device=device)).numpy()
    assert abs(found - exact).max() <= 10 * abs(scipy.signal.lfilter(b, a, x) - exact).max()


def test_a_long_signal_needs_far_fewer_launches_than_samples(tmp_path):
    b, a = scipy.signal.butter(4, 0.05)
    x = np.tile(NOISE, 20)
    # A model's telemetry counts every pass of a loop.
    inputs = {"b": b, "a": a, "x": x}
    tn.compile(tn.signal.lfilter, tmp_path / "filter.plan", inputs=inputs, device="cpu")
    model = tn.load(tmp_path / "filter.plan")
    model.time_kernels(True)
    found = model.run(inputs)["output"].numpy()
    assert model.telemetry()["launches"] < len(x) / 20
    assert_allclose(found, scipy.signal.lfilter(b, a, x), atol=1e-11)


def test_the_state_continues_a_batch_of_long_signals(device):
    b, a = scipy.signal.butter(3, 0.1)
    x = np.stack([NOISE[:6000], NOISE[6000:12000]], 1).astype(np.float32)
    x[5000, 1] = np.nan
    state, parts = tn.zeros((3, 2)), []
    for part in tn.split(tn.asarray(x, device=device), 2):
        output, state = tn.signal.lfilter(list(b), list(a), part, 0, state)
        parts.append(output)
    expected, last = scipy.signal.lfilter(b, a, x, 0, np.zeros((3, 2)))
    assert_allclose(tn.concat(parts).numpy(), expected.astype(np.float32), atol=1e-4, strict=True)
    assert_allclose(state.numpy(), last, atol=1e-4)


def test_an_empty_signal_keeps_the_state():
    output, state = tn.signal.lfilter([1], [1, 0.5], tn.zeros(0), zi=[3])
    assert (output.shape, state.numpy().tolist()) == ((0,), [3])


def test_gradients_through_a_long_signal(device):
    def loss(xp, b, a, x, zi):
        output, state = xp.lfilter(b, a, x, zi=zi)
        return (output**2) @ np.ones(2000) + state[0]

    arguments = [*scipy.signal.butter(2, 0.1), NOISE[:2000], NOISE[-2:]]
    tensors = [tn.asarray(each, device=device) for each in arguments]
    gradients = tn.jit(tn.grad(lambda own: loss(tn.signal, *own)))(tensors)
    for i, gradient in enumerate(gradients):
        direction = NOISE[9000 : 9000 + gradient.size]
        moved = [each + 1e-20j * direction if j == i else each for j, each in enumerate(arguments)]
        slope = loss(scipy.signal, *moved).imag / 1e-20
        assert gradient.numpy() @ direction == pytest.approx(slope, 1e-10)


def kernel(name, *arguments):
    return getattr(tn.signal, f"{name}_kernel")(*arguments, dtype=tn.float64).numpy()


def test_fixed_kernels():
    assert tn.signal.average_kernel().dtype == tn.float32
    assert_array_equal(kernel("average", (2, 4)), np.full((2, 4), 1 / 8))
    assert_array_equal(kernel("prewitt"), np.outer([1, 0, -1], [1, 1, 1]))
    assert_array_equal(kernel("sobel"), np.outer([1, 0, -1], [1, 2, 1]))
    assert_array_equal(kernel("laplacian", 0), [[0, 1, 0], [1, -4, 1], [0, 1, 0]])
    assert_allclose(kernel("laplacian"), np.array([[1, 4, 1], [4, -20, 4], [1, 4, 1]]) / 6)
    assert_allclose(kernel("unsharp"), np.pad([[1]], 1) - kernel("laplacian"))


def test_gaussian_kernels():
    bell = np.outer(*(scipy.signal.windows.gaussian(size, 1.5) for size in (4, 7)))
    bell /= bell.sum()
    assert_allclose(kernel("gaussian", (4, 7), 1.5), bell, 1e-14)
    assert_array_equal(kernel("gaussian", 2, 1e-3), np.full((2, 2), 0.25))
    squares = np.add.outer(np.linspace(-1.5, 1.5, 4) ** 2, np.linspace(-3, 3, 7) ** 2)
    second = bell * (squares - 2 * 1.5**2) / 1.5**4
    assert_allclose(kernel("log", (4, 7), 1.5), second - second.mean(), atol=1e-16)


@pytest.mark.parametrize(("radius", "size"), [(0.3, 1), (1.5, 3), (2.6, 7), (5, 11)])
def test_a_disk_weighs_each_element_by_the_area_covered(radius, size):
    at = (np.arange(size * 200) + 0.5) / 200 - size / 2
    areas = (np.hypot.outer(at, at) < radius).reshape(size, 200, size, 200).sum((1, 3))
    assert_allclose(kernel("disk", radius), areas / areas.sum(), atol=1e-4, strict=True)


def test_motion_follows_its_line():
    assert_allclose(kernel("motion"), np.full((1, 9), 1 / 9), strict=True)
    assert_allclose(kernel("motion", 4, 90), np.array([[1, 2, 2, 2, 1]]).T / 8, strict=True)
    beside, end = 1 - 0.5**0.5, 2 - 2**0.5
    rising = np.array([[0, beside, end], [beside, 1, beside], [end, beside, 0]])
    assert_allclose(kernel("motion", 3, 45), rising / rising.sum(), atol=1e-15, strict=True)


def test_image_filter_modes():
    image, taps = NOISE[:30].reshape(5, 6), NOISE[30:36].reshape(2, 3)
    for mode in ("full", "valid"):
        expected = scipy.signal.correlate2d(image, taps, mode, "wrap")
        assert_allclose(tn.signal.imfilter(image, taps, "circular", mode=mode), expected)


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
@pytest.mark.parametrize("name", ["convolve", "correlate"])
def test_an_infinity_or_a_nan_in_a_vector_reaches_only_the_sums_that_hold_it(name, mode, device):
    random = np.random.default_rng(1)
    values = np.array([1, -2, 3, 4, 5, 6, 0, np.inf, -np.inf, np.nan], np.float32)
    for sizes in [(9, 4), (4, 9)] * 40:
        x, y = (random.choice(values, size) for size in sizes)
        tensors = [tn.asarray(each, device=device) for each in (x, y)]
        assert_array_equal(getattr(tn, name)(*tensors, mode).numpy(), getattr(np, name)(x, y, mode))
        full = getattr(np, name)(x, y, "full")
        start, count = {"full": (0, 12), "same": ((len(y) - 1) // 2, len(x)), "valid": (3, 6)}[mode]
        found = getattr(tn.signal, name)(*tensors, mode).numpy()
        assert_array_equal(found, full[start : start + count])
