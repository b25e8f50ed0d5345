"""Fourier transforms, sorting and the normal distribution, against NumPy and SciPy."""

import numpy as np
import pytest
import scipy.special

import turnout as tn

RANDOM = np.random.default_rng(0)
SIGNAL = RANDOM.normal(size=(3, 6, 20))
SPECTRUM = SIGNAL + 1j * RANDOM.normal(size=SIGNAL.shape)

TRANSFORMS = [
    "fft(z)",
    "ifft(z, axis=1, norm='ortho')",
    "fft(x, 37, norm='forward')",
    "ifft(z, 7)",
    "fft(x, 1)",
    "rfft(x)",
    "rfft(x, 9, 0)",
    "rfft(x, 2)",
    "irfft(z)",
    "irfft(z, 11, norm='ortho')",
    "irfft(z, 2)",
    "irfft(z, 1)",
    "hfft(z, 12)",
    "hfft(z, 5)",
    "ihfft(x)",
    "fftn(z)",
    "ifftn(z, (4, 8), (0, 2))",
    "fft2(x)",
    "ifft2(z)",
    "rfftn(x)",
    "irfftn(z, (3, 10), (0, 1))",
    "rfft2(x)",
    "irfft2(z)",
    "fftshift(x)",
    "ifftshift(x, 0)",
]


def close(found, expected, roundings=16):
    assert found.shape == expected.shape
    found = found.numpy()
    assert found.dtype == expected.dtype
    np.testing.assert_allclose(
        found, expected, rtol=0, atol=roundings * np.finfo(found.dtype).eps * np.abs(expected).max()
    )


def test_transforms(device):
    def every(fft, x, z):
        return [eval(f"f.{row}", {"f": fft, "x": x, "z": z}) for row in TRANSFORMS]

    found = tn.jit(lambda x, z: every(tn.fft, x, z))(
        *(tn.asarray(a, device=device) for a in (SIGNAL, SPECTRUM))
    )
    tn.eval(found)
    for ours, expected in zip(found, every(np.fft, SIGNAL, SPECTRUM), strict=True):
        close(ours, expected)


@pytest.mark.parametrize("length", [4096, 6 * 1001, 10007])
def test_long_transforms_in_f32(device, length):
    x = RANDOM.normal(size=length).astype(np.float32)
    close(
        tn.fft.fft(tn.asarray(x, device=device)), np.fft.fft(x.astype(float)).astype(np.complex64)
    )


def test_frequencies_and_empty_batches():
    for n in (1, 6, 7):
        np.testing.assert_allclose(tn.fft.fftfreq(n, 0.5, dtype=tn.float64), np.fft.fftfreq(n, 0.5))
        np.testing.assert_allclose(tn.fft.rfftfreq(n), np.fft.rfftfreq(n), rtol=1e-6)
    assert tn.fft.rfft(np.zeros((0, 8))).numpy().shape == (0, 5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tn.fft.fft(np.zeros(0)), "fft: cannot transform 0 points"),
        (lambda: tn.fft.irfft(np.zeros(1)), "irfft: cannot transform 0 points"),
        (lambda: tn.fft.rfft(SPECTRUM), "rfft: expected a real signal"),
        (lambda: tn.fft.fft(SIGNAL, norm="unit"), "norm is"),
        (lambda: tn.fft.fftn(SIGNAL, (2,), (0, 1)), "1 sizes for 2 axes"),
        (lambda: tn.sort(SIGNAL, axis=3), "sort: .*axis 3"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(tn.Error, match=message):
        call()


@pytest.mark.parametrize(
    "function",
    [
        lambda xp, x: xp.abs(xp.fft.rfft(x) + 1) ** 3,
        lambda xp, x: xp.fft.irfft(xp.fft.fft(x, 17), 20) ** 3,
        lambda xp, x: xp.sort(x, axis=1) * SIGNAL,
    ],
)
def test_gradients_and_vmap(function):
    direction = RANDOM.normal(size=SIGNAL.shape)
    above, below = (function(np, SIGNAL + step * direction).sum() for step in (1e-6, -1e-6))
    gradient = tn.grad(lambda x: tn.sum(function(tn, x)))(SIGNAL).numpy()
    assert np.sum(gradient * direction) == pytest.approx((above - below) / 2e-6, rel=1e-6)
    mapped = tn.vmap(lambda x: function(tn, x))(np.stack([SIGNAL, direction]))
    np.testing.assert_allclose(mapped[1], function(np, direction), atol=1e-10)


@pytest.mark.parametrize(
    "dtype", ["float16", "float32", "float64", "int16", "int64", "uint64", "bool", "complex64"]
)
def test_sorting_with_ties_and_nans(device, dtype):
    x = (
        (RANDOM.integers(-9, 9, size=(2, 2500)) * 2**33 + RANDOM.integers(-3, 3, size=2500))
        .astype(dtype if "int" in dtype else "int8")
        .astype(dtype)
    )
    if x.dtype.kind in "fc":
        x[:, 5:3000:400] = [np.nan, -np.nan, np.inf, -np.inf, -0.0, 1e-7, -1e-7]
    if x.dtype.kind == "c":
        x.imag = RANDOM.choice([1, 2, np.nan], x.shape)
    ours = tn.asarray(x, device=device)
    np.testing.assert_array_equal(tn.sort(ours), np.sort(x))
    np.testing.assert_array_equal(tn.argsort(ours), np.argsort(x, kind="stable"))
    backwards = x.shape[1] - 1 - np.argsort(x[:, ::-1], kind="stable")[:, ::-1]
    np.testing.assert_array_equal(tn.argsort(ours, descending=True), backwards)


def test_sorting_other_axes_and_any_length():
    np.testing.assert_array_equal(
        tn.sort(SIGNAL, axis=0, descending=True), np.sort(SIGNAL, 0)[::-1]
    )
    np.testing.assert_array_equal(tn.argsort(SIGNAL, axis=None), np.argsort(SIGNAL, None))
    for length in (0, 1, 255, 256, 257, 513, 1025, 40_000, 100_003):
        x = RANDOM.normal(size=length).astype(np.float32)
        np.testing.assert_array_equal(tn.sort(x), np.sort(x))


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-13), (np.float32, 2e-5)])
def test_the_normal_distribution_far_into_its_tails(device, dtype, tolerance):
    x = np.concatenate([np.linspace(-45, 8, 213), [-1e3, -1e9]]).astype(dtype)
    ours, exact = tn.asarray(x, device=device), x.astype(float)
    np.testing.assert_allclose(tn.log_ndtr(ours), scipy.special.log_ndtr(exact), rtol=tolerance)
    np.testing.assert_allclose(
        tn.ndtr(ours[150:-2]), scipy.special.ndtr(exact[150:-2]), rtol=tolerance
    )
    slope = np.sqrt(2 / np.pi) / scipy.special.erfcx(-exact / np.sqrt(2))
    np.testing.assert_allclose(
        tn.grad(lambda x: tn.sum(tn.log_ndtr(x)))(ours), slope, rtol=tolerance
    )
