"""The seeds are fixed. Each statistical bound is about five standard deviations."""

import math
from collections import Counter

import numpy as np
import pytest

import turnout as tn

COUNT = 100_000


def assert_evenly_spread(counts):
    counts = np.asarray(counts, float)
    freedom = len(counts) - 1
    chi_squared = np.sum((counts - counts.mean()) ** 2) / counts.mean()
    assert chi_squared < freedom + 5 * math.sqrt(2 * freedom)


def assert_uniform(values):
    assert values.min() >= 0 and values.max() < 1
    assert_evenly_spread(np.histogram(values, 256, (0, 1))[0])
    assert_evenly_spread(np.histogram2d(values[::2], values[1::2], 16, [(0, 1)] * 2)[0].ravel())


def test_philox_gives_the_published_answers(device):
    # The philox2x32-10 rows of Random123's kat_vectors, with the second word as the high half.
    counters = tn.asarray([0, 2**64 - 1, 0x85A308D3_243F6A88], dtype=tn.uint64, device=device)
    keys = tn.asarray([0, 2**32 - 1, 0x13198A2E], dtype=tn.uint32)
    expected = [0x6CD10DF2_FF1DAE59, 0xAB4FD7AD_2C3F628B, 0xF62A4C12_DD7CE038]
    assert tn.random.philox(counters, keys).numpy().tolist() == expected


def test_integers_scale_the_same_bits_on_every_device(device):
    twin = tn.random.default_rng(1)
    like = tn.zeros(200)
    blocks = [twin.bits_like(like).numpy().tolist() for _ in range(5)]
    generator = tn.random.default_rng(1)

    def draw(low, high, **options):
        result = generator.integers(low, high, 200, device=device, **options)
        assert result.device == device
        return result.numpy().tolist()

    assert draw(-5, 1000) == [-5 + (bits * 1005 >> 64) for bits in blocks[0]]
    assert draw(0, 2**32) == [bits >> 32 for bits in blocks[1]]
    wide = [upper << 64 | lower for upper, lower in zip(blocks[2], blocks[3], strict=True)]
    assert draw(-(2**63), 3**39) == [(bits * (2**63 + 3**39) >> 128) - 2**63 for bits in wide]
    assert draw(-(2**63), 2**63 - 1, endpoint=True) == [bits - 2**63 for bits in blocks[4]]


@pytest.mark.parametrize("dtype", [tn.float32, tn.float64])
def test_distributions(dtype, device):
    generator = tn.random.default_rng(2)
    uniform = generator.uniform(-1, 3, COUNT, dtype, device=device)
    normal = generator.normal(2, 0.5, COUNT, dtype, device=device)
    assert uniform.dtype == normal.dtype == dtype
    assert_uniform((uniform.numpy().astype(float) + 1) / 4)
    assert_uniform((np.vectorize(math.erf)((normal.numpy().astype(float) - 2) * 2**0.5) + 1) / 2)


@pytest.mark.parametrize(("dtype", "bits"), [(tn.bfloat16, 8), (tn.float32, 24), (tn.float64, 53)])
def test_a_fraction_uses_the_whole_mantissa(dtype, bits):
    values = tn.astype(tn.random.default_rng(3).random(2000, dtype), tn.float64).numpy()
    assert values.max() < 1
    assert set(values * 2**bits % 2) == {0, 1}


def test_a_seed_repeats_the_draws_in_any_order_of_reading():
    tn.random.seed(4)
    first, second = tn.random.standard_normal(9), tn.random.standard_normal(9)
    generator = tn.random.default_rng(4)
    again = [generator.standard_normal(9).numpy() for _ in range(2)]
    np.testing.assert_array_equal([second.numpy(), first.numpy()], again[::-1])
    assert not np.any(again[0] == again[1])
    assert tn.random.default_rng().integers(2**62) != tn.random.default_rng().integers(2**62)


def test_draws_are_unrelated_across_seeds():
    assert_uniform(np.array([tn.random.default_rng(seed).random().item() for seed in range(6000)]))


def test_parameters_broadcast():
    loc = np.array([[0.0], [100.0]])
    x = tn.random.default_rng(5).normal(loc, tn.asarray([0, 1, 1]))
    assert (x.shape, x.dtype) == ((2, 3), tn.float64)
    assert len(set((x.numpy() - loc).ravel().round(6))) == 5
    assert np.abs(x.numpy() - loc).max() < 5


@pytest.mark.parametrize(
    "draw",
    [
        lambda x: x + tn.random.uniform(-1, 1, 64),
        lambda x: x + tn.random.normal(1, 2, 64),
        lambda x: x + tn.random.integers(-3, 7, 64),
        lambda x: tn.nn.dropout(tn.tanh(x), 0.25),
    ],
)
def test_a_draw_fuses_and_the_next_compiles_nothing(draw):
    x = tn.asarray(np.ones(64, np.float32))
    first = draw(x).numpy()
    before = tn.statistics()
    assert np.any(draw(x).numpy() != first)
    after = tn.statistics()
    assert (after.compilations, after.launches) == (before.compilations, before.launches + 1)


def test_permutation(device):
    order = tn.random.default_rng(6).permutation(10_007, device=device).numpy()
    np.testing.assert_array_equal(np.sort(order), np.arange(10_007))
    assert_uniform(np.diff(order) % 10_007 / 10_007)
    np.testing.assert_array_equal(order, tn.random.default_rng(6).permutation(10_007))


def test_every_small_permutation_is_equally_likely():
    generator = tn.random.default_rng(7)
    for count in (3, 4, 5):
        items = tn.asarray(np.arange(count)[None])
        orders = math.factorial(count)
        seen = Counter(
            generator.permutation(items, axis=1).numpy().tobytes() for _ in range(50 * orders)
        )
        assert len(seen) == orders
        assert_evenly_spread(list(seen.values()))


def test_dropout(device):
    generator = tn.random.default_rng(8)
    x = tn.ones(COUNT, device=device)
    y, gradient = tn.vjp(lambda x: tn.nn.dropout(x, 0.2, generator=generator), x, x)
    assert set(y.numpy()) == {0, 1.25}
    assert np.mean(y.numpy() == 0) == pytest.approx(0.2, abs=5 * 0.4 / math.sqrt(COUNT))
    np.testing.assert_array_equal(gradient, y)
    np.testing.assert_array_equal(tn.nn.dropout(x, 0.2, training=False), x)
    assert not tn.nn.dropout(x, 1).numpy().any()


def test_dropout_serves_a_third_batch_size():
    for batch in (3, 5, 7):
        before = tn.statistics().compilations
        tn.eval(tn.nn.dropout(np.ones((batch, 2))))
    assert tn.statistics().compilations == before


def test_transforms_draw_afresh():
    x = tn.ones((2, 64))
    dropped = tn.jit(tn.nn.dropout)
    assert np.any(dropped(x).numpy() != dropped(x).numpy())
    first, second = tn.vmap(tn.nn.dropout)(x).numpy()
    assert np.any(first != second)


def test_a_seed_inside_a_transform_fixes_the_draw():
    def dropped(x):
        return tn.nn.dropout(x, generator=tn.random.default_rng(9))

    x, traced = tn.ones(64), tn.jit(dropped)
    np.testing.assert_array_equal([traced(x), traced(x)], [dropped(x)] * 2)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("integers(3, 3)", "none from 3 to 3"),
        ("integers(0, 257, dtype=tn.uint8)", "0 to 256 do not fit u8"),
        ("integers(5, dtype=tn.float32)", "expected an integer type"),
        ("uniform(dtype=tn.int32)", "expected a floating-point type"),
        ("uniform(tn.zeros(3), size=2)", "do not suit the size"),
        ("normal(0, -1)", "the scale -1 is negative"),
        ("random(-1)", "random: .*negative"),
        ("permutation(-1)", "permutation: .*negative"),
        ("random(device='abacus')", "abacus"),
    ],
)
def test_refused_at_the_call(row, message):
    with pytest.raises(tn.Error, match=message):
        eval(f"tn.random.{row}")


def test_each_call_member_and_pass_of_a_transform_draws_anew():
    def draw():
        return tn.random.integers(0, 2**60, ())

    jitted = tn.jit(lambda: tn.vmap(lambda _: draw())(tn.zeros(3)))
    drawn = [
        jitted(),
        jitted(),
        tn.scan(lambda carry, _: (carry, draw()), 0, length=3)[1],
        tn.stack(tn.while_loop(lambda s: s[0] == 0, lambda s: (s[1], draw()), (0, 0))),
    ]
    numbers = tn.concat(drawn).numpy()
    assert len(set(numbers)) == len(numbers) == 11


def test_a_seed_inside_jit_means_what_it_means_outside():
    def draw():
        return tn.random.default_rng(5).uniform(size=4)

    jitted = tn.jit(draw)
    for _ in range(2):
        np.testing.assert_array_equal(jitted().numpy(), draw().numpy())
