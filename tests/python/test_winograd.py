"""Winograd's convolution, which only a loose error bound admits."""

import numpy as np
import pytest

import turnout as tn


def convolved(side, **options):
    """The error of a padded 3x3 convolution, and whether it ran as matmuls."""
    random = np.random.default_rng(0)
    x = random.standard_normal((2, 128, side, side + 3), np.float32)
    weights = random.standard_normal((96, 128, 3, 3), np.float32)
    constant = tn.asarray(weights)

    def layer(x):
        return {"y": tn.nn.conv2d(x, constant, padding=1)}

    model = tn.load(layer, inputs={"x": (tn.float32, x.shape)}, device="cpu", **options)
    found = model.run({"x": x})["y"].numpy()
    padded = np.pad(x.astype(np.float64), ((0, 0), (0, 0), (1, 1), (1, 1)))
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
    expected = np.einsum("ncyxij,ocij->noyx", windows, weights, optimize=True)
    error = np.abs(found - expected).max() / np.abs(expected).max()
    return error, any("matmul" in name for name in model.telemetry()["kernels"])


@pytest.mark.parametrize("side", [28, 29])
def test_it_stays_close_to_the_direct_sum(side):
    error, is_winograd = convolved(side, precision="fast")
    assert is_winograd
    assert error < 3e-5


@pytest.mark.parametrize("options", [{}, {"precision": "fast", "deterministic": True}])
def test_it_is_only_used_on_request(options):
    error, is_winograd = convolved(28, **options)
    assert not is_winograd
    assert error < 2e-6
