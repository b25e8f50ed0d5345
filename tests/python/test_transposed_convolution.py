"""Each input reaches just the outputs under its copy of the filter."""

import numpy as np
import numpy_formulas
import pytest
from numpy.testing import assert_allclose

import turnout as tn

# The window, stride, dilation and padding of two axes.
WINDOWS = [
    ((3, 3), (2, 2), (1, 1), (1, 1)),
    ((1, 5), (2, 3), (1, 1), (0, 4)),
    ((4, 2), (2, 4), (1, 2), (3, 0)),
    ((3, 4), (4, 3), (6, 2), (2, 1)),
]


def with_special_values(rng, shape):
    x = rng.normal(size=shape).astype(np.float32)
    x[0, 0, 1, 2], x[1, 1, 2, 0], x[1, 3, -1, -1] = np.nan, np.inf, -np.inf
    return x


@pytest.mark.parametrize(("window", "stride", "dilation", "padding"), WINDOWS)
def test_an_infinity_stays_under_its_window(window, stride, dilation, padding, device):
    rng = np.random.default_rng(0)
    x = with_special_values(rng, (2, 4, 5, 6))
    weight, bias = (rng.normal(size=shape).astype(np.float32) for shape in ((4, 3, *window), 6))
    settings = {"stride": stride, "padding": padding, "dilation": dilation, "groups": 2}
    settings["output_padding"] = (1, 0)
    found = tn.nn.conv_transpose2d(tn.asarray(x, device=device), weight, bias, **settings)
    with np.errstate(invalid="ignore"):
        expected = numpy_formulas.conv_transpose(x, weight, bias, **settings)
    assert_allclose(found.numpy(), expected, atol=1e-5)


def test_so_does_one_in_the_gradient_of_a_convolution(device):
    rng = np.random.default_rng(0)
    change = with_special_values(rng, (2, 4, 4, 4))
    weight = rng.normal(size=(4, 3, 3, 3)).astype(np.float32)
    images = tn.zeros((2, 3, 8, 8), device=device)
    found = tn.vjp(lambda x: tn.nn.conv2d(x, weight, stride=2, padding=1), images, change)[1]
    with np.errstate(invalid="ignore"):
        expected = numpy_formulas.conv_transpose(change, weight, 0, 2, 1, 1)
    assert_allclose(found.numpy(), expected, atol=1e-5)


def test_layers_whose_settings_look_alike_are_kept_apart():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1, 2, 8)).astype(np.float32)
    for window, output_padding in [(3, 1), (5, 0), (4, 1)]:
        weight = rng.normal(size=(2, 3, window)).astype(np.float32)
        settings = {"stride": 2, "padding": 1, "output_padding": output_padding}
        found = tn.nn.conv_transpose1d(tn.asarray(x), weight, **settings)
        assert_allclose(found, numpy_formulas.conv_transpose(x, weight, **settings), atol=1e-5)


@pytest.mark.parametrize(
    ("places", "window", "stride", "padding", "dilation"),
    [
        ((23, 40), (3, 3), 1, 1, 1),
        ((9, 10), (5, 3), 2, 2, 1),
        ((7, 7), (7, 7), 1, 3, 1),
        ((14, 14), (3, 3), 1, 18, 18),
        ((50,), (4,), 3, 0, 2),
        ((4, 5, 6), (3, 1, 2), 1, 1, 1),
    ],
)
@pytest.mark.parametrize("dtype", [tn.float32, tn.bfloat16])
def test_the_gradient_of_depthwise_weights(
    device, dtype, places, window, stride, padding, dilation
):
    rng, channels = np.random.default_rng(0), 19
    conv = getattr(tn.nn, f"conv{len(places)}d")
    x = rng.integers(-1, 2, (3, channels, *places))
    padded = np.pad(x, [(0, 0)] * 2 + [(padding, padding)] * len(places))
    spans = [(each - 1) * dilation + 1 for each in window]
    windows = np.lib.stride_tricks.sliding_window_view(padded, spans, tuple(range(2, x.ndim)))
    windows = windows[..., *[np.s_[::stride]] * len(places), *[np.s_[::dilation]] * len(places)]
    change = rng.integers(-1, 2, windows.shape[: x.ndim])
    expected = np.sum(windows * change[..., *[None] * len(places)], (0, *range(2, x.ndim)))

    def given(array):
        return tn.astype(tn.asarray(array, device=device), dtype)

    def convolve(weight):
        return conv(given(x), weight, None, stride, padding, dilation, channels)

    (found,) = tn.vjp(convolve, (given(np.ones((channels, 1, *window))),), given(change))[1]
    assert found.dtype == dtype
    np.testing.assert_array_equal(tn.astype(found, tn.float32).numpy()[:, 0], expected)


@pytest.mark.parametrize(("filters", "stride"), [(2, 1), (3, 2), (4, 2)])
def test_the_gradients_of_several_filters_for_each_channel(device, filters, stride):
    rng, channels = np.random.default_rng(0), 9

    def given(*shape):
        return tn.asarray(rng.integers(-3, 4, shape).astype(np.float32), device=device)

    def grouped(x, weight):
        return tn.nn.conv2d(x, weight, None, stride, 1, 1, channels)

    def dense(x, weight):
        own = np.repeat(np.eye(channels, dtype=np.float32), filters, axis=0)[..., None, None]
        return tn.nn.conv2d(x, weight * tn.asarray(own, device=device), None, stride, 1)

    operands = given(2, channels, 7, 20), given(channels * filters, 1, 3, 2)
    change = given(*grouped(*operands).shape)
    found, expected = (tn.vjp(each, operands, change)[1] for each in (grouped, dense))
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_array_equal(one.numpy(), other.numpy())
