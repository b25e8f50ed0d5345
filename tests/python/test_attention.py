"""Tiled attention against its formula, and against PyTorch where that is installed."""

import numpy as np
import pytest

import turnout as tn

attend = tn.nn.scaled_dot_product_attention
QUERIES, KEYS = 21, 40
RANDOM = np.random.default_rng(0)
MASK = RANDOM.random((2, 1, QUERIES, KEYS)) < 0.7
MASK[:, :, 3] = False
BIAS = np.where(MASK[0, 0], RANDOM.normal(size=(QUERIES, KEYS)), -np.inf).astype(np.float32)
SLOPES = np.float32(2) ** -np.arange(1, 7, dtype=np.float32)

OPTIONS = {
    "plain": {},
    "causal": {"is_causal": True, "scale": 0.4},
    "mask": {"attn_mask": MASK},
    "bias": {"attn_mask": BIAS, "softcap": 2.0},
    "lengths": {"key_length": np.array([0, 33]), "is_causal": True, "alibi_slopes": SLOPES},
    "window": {"left_window": 4, "right_window": 2, "query_offset": np.array([-5, 30])},
}


def operands(dtype=np.float32):
    shapes = [(2, 6, QUERIES, 16), (2, 2, KEYS, 16), (2, 2, KEYS, 8), (2, 6, QUERIES, 8)]
    random = np.random.default_rng(1)
    return [random.normal(size=shape).astype(dtype) for shape in shapes]


def bias_of(options):
    """All that the options add to the capped logits."""
    length = np.reshape(options.get("key_length", KEYS), (-1, 1, 1, 1))
    usual = length - QUERIES if "key_length" in options else 0
    offset = np.reshape(options.get("query_offset", usual), (-1, 1, 1, 1))
    ahead = np.arange(KEYS) - np.arange(QUERIES)[:, None] - offset
    right = 0 if options.get("is_causal") else options.get("right_window", np.inf)
    seen = (
        (np.arange(KEYS) < length)
        & (ahead <= right)
        & (-ahead <= options.get("left_window", np.inf))
    )
    mask = np.asarray(options.get("attn_mask", 0.0))
    added = np.where(mask, 0, -np.inf) if mask.dtype == bool else mask
    slopes = np.reshape(options.get("alibi_slopes", 0.0), (-1, 1, 1))
    return np.where(seen, added - slopes * np.abs(ahead), -np.inf)


def formula(q, k, v, options):
    logits = q @ np.repeat(k, 3, axis=1).swapaxes(2, 3) * options.get("scale", 0.25)
    if cap := options.get("softcap"):
        logits = cap * np.tanh(logits / cap)
    powers = np.exp(logits + bias_of(options))
    return powers / np.maximum(powers.sum(-1, keepdims=True), 1e-300) @ np.repeat(v, 3, axis=1)


def with_gradients(device, options, dtype=np.float32):
    *inputs, cotangent = (tn.asarray(each, device=device) for each in operands(dtype))

    def loss(inputs):
        result = attend(*inputs, **options)
        return tn.sum(result * cotangent), result

    gradients, result = tn.grad(loss, has_aux=True)(inputs)
    tn.eval(result, gradients)
    return [each.numpy() for each in (result, *gradients)]


@pytest.mark.parametrize("name", OPTIONS)
def test_values_and_gradients_follow_the_formula(device, name):
    options = OPTIONS[name]
    result, *gradients = with_gradients(device, options)
    *inputs, cotangent = (each.astype(np.float64) for each in operands())
    np.testing.assert_allclose(result, formula(*inputs, options), atol=1e-5)
    for i, gradient in enumerate(gradients):
        direction = np.random.default_rng(i).normal(size=gradient.shape)
        moved = [
            formula(*inputs[:i], inputs[i] + step * direction, *inputs[i + 1 :], options)
            for step in (1e-6, -1e-6)
        ]
        slope = np.sum((moved[0] - moved[1]) * cotangent) / 2e-6
        assert np.sum(gradient * direction) == pytest.approx(slope, abs=2e-4)


@pytest.mark.parametrize("name", OPTIONS)
def test_values_and_gradients_match_pytorch(device, name):
    torch = pytest.importorskip("torch")
    options = OPTIONS[name]
    q, k, v, cotangent = (
        torch.tensor(each, dtype=torch.float64, requires_grad=True) for each in operands()
    )
    bias, scale = torch.tensor(bias_of(options)), options.get("scale", 0.25)
    if cap := options.get("softcap"):
        logits = q @ k.repeat_interleave(3, 1).mT * scale
        bias = bias + cap * torch.tanh(logits / cap) - logits
    result = torch.nn.functional.scaled_dot_product_attention(
        q, k, v, bias, scale=scale, enable_gqa=True
    )
    expected = [result, *torch.autograd.grad(result, (q, k, v), cotangent)]
    for found, wanted in zip(with_gradients(device, options), expected, strict=True):
        np.testing.assert_allclose(found, wanted.detach().numpy(), atol=2e-5)


def test_f64_is_spelled_out_with_the_same_meaning():
    for found, wanted in zip(
        *(with_gradients("cpu", OPTIONS["lengths"], t) for t in (np.float32, np.float64)),
        strict=True,
    ):
        np.testing.assert_allclose(found, wanted, atol=2e-5)


def test_a_bias_has_a_gradient_and_vmap_applies():
    q, k, v, cotangent = operands()
    direction = RANDOM.normal(size=BIAS.shape)
    gradient = tn.grad(lambda bias: tn.sum(attend(q, k, v, bias) * cotangent))(BIAS).numpy()
    moved = [
        formula(q.astype(float), k, v, {"attn_mask": BIAS + step * direction})
        for step in (1e-6, -1e-6)
    ]
    assert np.sum(gradient * direction) == pytest.approx(
        np.sum((moved[0] - moved[1]) * cotangent) / 2e-6, abs=2e-4
    )
    np.testing.assert_allclose(tn.vmap(attend)(q, k, v), formula(q, k, v, {}), atol=1e-5)


def test_keys_beyond_the_length_are_never_used(device):
    q, k, v, _ = operands()
    expected = formula(q, k, v, {"key_length": 17})
    k[:, :, 17:] = v[:, :, 17:] = np.nan
    np.testing.assert_allclose(
        attend(tn.asarray(q, device=device), k, v, key_length=17), expected, atol=1e-5
    )


def test_a_jitted_step_over_a_ring_compiles_once(device):
    def step(keys, row, position):
        keys = tn.write_slice_rotating(keys, row, position, axis=0)
        return keys, attend(row, keys, keys, key_length=tn.minimum(position + 1, 8))

    jitted, rows = tn.jit(step, donate_argnums=0), operands()[1][0, 0]
    keys = tn.asarray(np.zeros((8, 16), np.float32), device=device)
    for position in range(20):
        if position == 3:
            before = tn.statistics().compilations, tn.memory_use(device).in_use
        keys, result = jitted(keys, rows[position : position + 1], np.array(position))
        seen = rows[max(position - 7, 0) : position + 1]
        powers = np.exp(seen @ rows[position] / 4)
        np.testing.assert_allclose(result.numpy()[0], powers @ seen / powers.sum(), atol=1e-5)
    assert (tn.statistics().compilations, tn.memory_use(device).in_use) == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"key_length": KEYS + 1}, "key_length.*index 41 is out of range"),
        ({"key_length": -1}, "key_length.*out of range"),
        ({"key_length": 1.5}, "expected integer"),
        ({"left_window": -2}, "a window cannot be -2"),
        ({"attn_mask": np.ones((3, 3), bool)}, "attn_mask"),
        ({"attn_mask": np.ones(KEYS, np.int32)}, "booleans or floats"),
        ({"softcap": -1.0}, "out of range"),
        ({"dropout_p": 1.1}, "p must lie in"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(tn.Error, match=message):
        attend(*operands()[:3], **options).numpy()


def test_heads_must_divide():
    q, k, v, _ = operands()
    with pytest.raises(tn.Error, match="5 heads of queries cannot share 2"):
        attend(q[:, :5], k, v)


def exact_gradients(q, k, v, cotangent, seen):
    group, scale = q.shape[1] // k.shape[1], q.shape[-1] ** -0.5
    keys, values = (np.repeat(x, group, axis=1) for x in (k, v))
    weights = np.exp(q @ keys.mT * scale) * seen
    weights /= weights.sum(-1, keepdims=True)
    agreement = np.sum(weights @ values * cotangent, -1, keepdims=True)
    change = weights * (cotangent @ values.mT - agreement) * scale
    shared = (
        x.reshape(len(x), -1, group, *x.shape[2:]).sum(2)
        for x in (change.mT @ q, weights.mT @ cotangent)
    )
    return change @ keys, *shared


@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize(
    ("samples", "shared_heads", "queries", "keys", "widths"),
    [(1, 1, 203, 331, (72, 24)), (9, 2, 101, 200, (20, 40)), (33, 1, 5, 130, (8, 8))],
)
def test_gradients_over_many_tiles(samples, shared_heads, queries, keys, widths, is_causal):
    random = np.random.default_rng(2)
    by_query, by_key = (samples, 2 * shared_heads, queries), (samples, shared_heads, keys)
    given = [
        random.normal(size=(*shape, widths[i])).astype(np.float32)
        for shape, i in ((by_query, 0), (by_key, 0), (by_key, 1), (by_query, 1))
    ]
    seen = np.tri(queries, keys) if is_causal else 1
    expected = exact_gradients(*(x.astype(np.float64) for x in given), seen)
    if is_causal:
        given[1][:, :, queries:] = np.nan  # no query sees these keys
    inputs = dict(zip(("q", "k", "v", "cotangent"), given, strict=True))

    def pulled_back(q, k, v, cotangent):
        return tn.vjp(lambda *x: attend(*x, is_causal=is_causal), (q, k, v), cotangent)[1]

    models = (tn.load(pulled_back, "cpu", inputs=inputs, threads=count) for count in (1, 3))
    found = [[x.numpy() for x in model.run(inputs).values()] for model in models]
    for one, other, exact in zip(*found, expected, strict=True):
        np.testing.assert_allclose(one, exact, atol=2e-5)
        np.testing.assert_array_equal(one, other)
