"""Attention under finite masks and large logits, and with NaNs that a mask hides."""

import numpy as np
import pytest

import turnout as tn

attend = tn.nn.scaled_dot_product_attention
TYPES = {"f32": (tn.float32, 1e-4), "bf16": (tn.bfloat16, 4e-2), "f64": (tn.float64, 1e-9)}
LOWEST = float(np.finfo(np.float32).min)


def operands(queries, keys, width=64):
    """A query, a key, a value and a cotangent, which bf16 holds exactly."""
    random = np.random.default_rng(0)
    return [random.integers(-8, 9, (1, 2, n, width)) / 8 for n in (queries, keys, keys, queries)]


def formula(q, k, v, cotangent, logits):
    weights = np.exp(logits - logits.max(-1, keepdims=True))
    weights /= weights.sum(-1, keepdims=True)
    y = weights @ v
    change = weights * (cotangent @ v.mT - np.sum(y * cotangent, -1, keepdims=True)) / 8
    return y, change @ k, change.mT @ q, weights.mT @ cotangent


def results(device, dtype, arrays, **options):
    """The output alone, then with its gradients."""
    *inputs, cotangent = (tn.asarray(x, dtype=dtype, device=device) for x in arrays)
    alone = attend(*inputs, **options)
    tn.eval(alone)
    y, gradients = tn.vjp(lambda *inputs: attend(*inputs, **options), tuple(inputs), cotangent)
    tn.eval(y, gradients)
    return [tn.astype(x, tn.float64).numpy() for x in (alone, y, *gradients)]


def expect_close(found, expected, tolerance):
    for each, wanted in zip(found, expected, strict=True):
        assert np.isfinite(each).all()
        assert np.abs(each - wanted).max() <= tolerance * max(np.abs(wanted).max(), 1)


@pytest.mark.parametrize("name", TYPES)
@pytest.mark.parametrize(("queries", "keys"), [(1, 1500), (70, 150)])
def test_a_finite_mask_that_swallows_the_logits_gives_even_weights(device, name, queries, keys):
    dtype, tolerance = TYPES[name]
    arrays = q, k, _, _ = operands(queries, keys)
    for fill in (-1e9, LOWEST):
        mask = np.zeros((queries, keys), np.float32)
        mask[0], mask[1:, : keys // 2] = fill, fill
        wide = np.float64 if name == "f64" else np.float32
        expected = formula(*arrays, ((q @ k.mT / 8).astype(wide) + mask).astype(np.float64))
        found = results(device, dtype, arrays, attn_mask=mask)
        expect_close(found, (expected[0], *expected), tolerance)


@pytest.mark.parametrize("name", TYPES)
@pytest.mark.parametrize("scale", [0.125, 0.3])
@pytest.mark.parametrize(("queries", "keys"), [(1, 1500), (70, 150)])
def test_large_equal_logits_share_the_weight(device, name, scale, queries, keys):
    dtype, tolerance = TYPES[name]
    q, k, v, cotangent = operands(queries, keys)
    arrays = [q * 2**16, np.broadcast_to(k[:, :, :1], k.shape) * 2**16, v, cotangent]
    alone, y, _, _, by_value = results(device, dtype, arrays, scale=scale)
    mean = np.broadcast_to(v.mean(2, keepdims=True), y.shape)
    shared = np.broadcast_to(cotangent.sum(2, keepdims=True) / keys, v.shape)
    expect_close((alone, y, by_value), (mean, mean, shared), tolerance)


def hiding(kind, queries, keys):
    """The options, and what they let each query see."""
    seen = np.broadcast_to(np.arange(keys) % 50 > 20, (queries, keys))
    ahead = np.arange(keys) - np.arange(queries)[:, None]
    return {
        "bool": ({"attn_mask": seen.copy()}, seen),
        "infinite": ({"attn_mask": np.where(seen, 0, -np.inf).astype(np.float32)}, seen),
        "finite": ({"attn_mask": np.where(seen, 0, -1e9).astype(np.float32)}, seen),
        "causal": ({"is_causal": True}, ahead <= 0),
        "window": ({"left_window": 3, "right_window": 2}, (ahead >= -3) & (ahead <= 2)),
    }[kind]


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        *[("f32", kind) for kind in ("finite", "window")],
        *[("bf16", kind) for kind in ("bool", "infinite", "causal")],
        *[("f64", kind) for kind in ("bool", "infinite", "finite")],
    ],
)
@pytest.mark.parametrize(("queries", "keys"), [(1, 700), (70, 150)])
def test_what_no_query_sees_reaches_no_result(device, name, kind, queries, keys):
    dtype, tolerance = TYPES[name]
    arrays = q, k, v, _ = operands(queries, keys)
    options, seen = hiding(kind, queries, keys)
    expected = formula(*arrays, np.where(seen, q @ k.mT / 8, -np.inf))
    v[0, 0, ~seen.any(0)], v[0, 1, ~seen.any(0)] = np.nan, np.inf
    if kind != "finite":  # a NaN logit stays one whatever is added to it
        k[:, :, ~seen.any(0)] = np.nan
    expect_close(results(device, dtype, arrays, **options), (expected[0], *expected), tolerance)


@pytest.mark.parametrize("name", TYPES)
@pytest.mark.parametrize(("length", "width"), [(90, 20), (90, 128), (4096, 64)])
def test_a_nan_reaches_just_the_queries_that_see_it(device, name, length, width):
    if length > 1000 and (name != "bf16" or not device.startswith("cuda")):
        pytest.skip("the long case is for cuDNN")
    dtype, tolerance = TYPES[name]
    q, k, v, _ = (np.tile(x, (1, 8, 1, 1)) for x in operands(length, length, width))

    def causal():
        y = attend(*(tn.asarray(x, dtype=dtype, device=device) for x in (q, k, v)), is_causal=True)
        return tn.astype(y, tn.float64).numpy().copy()

    expected = causal()
    v[0, 0, 70, 3], v[0, 1, 40, 5], k[0, 2, 50, 0] = np.nan, -np.inf, np.nan
    expected[0, 0, 70:, 3], expected[0, 1, 40:, 5], expected[0, 2, 50:] = np.nan, -np.inf, np.nan
    np.testing.assert_allclose(causal(), expected, atol=tolerance)


def test_hidden_nans_stay_out_of_tangents_and_second_derivatives():
    q, k, v, _ = (x.astype(np.float32) for x in operands(5, 30, 8))
    options, seen = hiding("bool", 5, 30)

    def derivatives():
        def loss(q):
            return tn.sum(attend(q, k, v, softcap=3.0, **options) ** 2)

        return tn.jvp(loss, q, q)[1].numpy(), tn.hvp(loss, q, q).numpy()

    expected = derivatives()
    k[:, :, ~seen[0]] = v[:, :, ~seen[0]] = np.nan
    expect_close(derivatives(), expected, 1e-5)
