import math

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import turnout as tn

random = np.random.default_rng(2)
X = random.normal(size=(3, 4))
WEIGHT, BIAS = random.normal(size=(2, 4))
IMAGES = random.normal(size=(2, 3, 7, 6))
FILTERS = random.normal(size=(4, 3, 3, 3))
LABELS = np.array([3, 0, 1])


def windows(size, stride, padding):
    padded = np.pad(IMAGES, [(0, 0), (0, 0), (padding, padding), (padding, padding)])
    return sliding_window_view(padded, (size, size), axis=(2, 3))[:, :, ::stride, ::stride]


def test_matches_the_formulas():
    nn = tn.nn
    softmax = np.exp(X) / np.exp(X).sum(axis=1, keepdims=True)
    centered = X - X.mean(axis=1, keepdims=True)
    cases = {
        "relu": (nn.relu(X), np.maximum(X, 0)),
        "sigmoid": (nn.sigmoid(X), 1 / (1 + np.exp(-X))),
        "silu": (nn.silu(X), X / (1 + np.exp(-X))),
        "gelu": (nn.gelu(X), X * (1 + np.vectorize(math.erf)(X / 2**0.5)) / 2),
        "softmax": (nn.softmax(X), softmax),
        "log_softmax": (nn.log_softmax(X.T, axis=0), np.log(softmax).T),
        "layer_norm": (
            nn.layer_norm(X, WEIGHT, BIAS),
            centered / np.sqrt(X.var(axis=1, keepdims=True) + 1e-5) * WEIGHT + BIAS,
        ),
        "rms_norm": (
            nn.rms_norm(X, eps=0.1),
            X / np.sqrt((X * X).mean(axis=1, keepdims=True) + 0.1),
        ),
        "linear": (nn.linear(X, X[:2], BIAS[:2]), X @ X[:2].T + BIAS[:2]),
        "embedding": (nn.embedding(LABELS, X.T), X.T[LABELS]),
        "cross_entropy": (nn.cross_entropy(X, LABELS), -np.log(softmax[range(3), LABELS]).mean()),
        "conv2d": (
            nn.conv2d(IMAGES, FILTERS, BIAS, stride=2, padding=(1, 1)),
            np.einsum("nchwij,ocij->nohw", windows(3, 2, 1), FILTERS) + BIAS[:, None, None],
        ),
        "max_pool2d": (nn.max_pool2d(IMAGES, 2), windows(2, 2, 0).max(axis=(4, 5))),
        "avg_pool2d": (nn.avg_pool2d(IMAGES, 3, 1, 1), windows(3, 1, 1).mean(axis=(4, 5))),
    }
    tn.eval(cases)
    for name, (result, expected) in cases.items():
        np.testing.assert_allclose(
            result.numpy(), expected, 1e-12, 1e-12, err_msg=name, strict=True
        )


def test_window_functions_check_the_dimensions():
    with pytest.raises(tn.Error, match="conv1d"):
        tn.nn.conv1d(IMAGES, FILTERS)
    with pytest.raises(tn.Error, match="max_pool3d"):
        tn.nn.max_pool3d(IMAGES, 2)


def test_a_log_probability_is_never_positive():
    logits = np.stack([np.linspace(20, 21, 1000), np.zeros(1000)], 1).astype(np.float32)
    assert tn.max(tn.nn.log_softmax(logits)).item() <= 0


@pytest.mark.parametrize("device", ["vulkan"], indirect=True)
def test_a_gpus_tiles_sum_their_depth_in_blocks(device):
    a, b = (random.uniform(0.5, 1, shape).astype(np.float32) for shape in ((131, 256), (256, 515)))
    found = (tn.asarray(a, device=device) @ tn.asarray(b, device=device)).numpy()
    exact = a.astype(np.float64) @ b
    # One chain of these positive terms is off by about 12.
    assert (abs(found - exact) / np.spacing(found)).max() < 5


@pytest.mark.parametrize("interleaved", [False, True])
def test_rope_takes_tables(interleaved):
    x = np.random.default_rng(0).normal(size=(2, 3, 5, 8)).astype(np.float32)
    angles = np.arange(12, dtype=np.float32)[:, None] * 50.0 ** (-np.arange(3, dtype="f") / 3)
    tables, offset = {"cos": np.cos(angles), "sin": np.sin(angles)}, np.array([[0], [7]])
    np.testing.assert_allclose(
        tn.nn.rope(x, offset, interleaved=interleaved, **tables),
        tn.nn.rope(x, offset, interleaved=interleaved, base=50.0, dims=6),
        atol=1e-5,
    )
    for outside in (8, -1):
        with pytest.raises(tn.Error, match="out of range"):
            tn.eval(tn.nn.rope(x, tn.asarray(outside), **tables))
    with pytest.raises(tn.Error, match="both cos and sin"):
        tn.nn.rope(x, cos=tables["cos"])
    with pytest.raises(tn.Error, match="no use for base"):
        tn.nn.rope(x, base=5.0, **tables)
