"""The numerical library, from one table.

Each row is evaluated with `xp` as Turnout, and as NumPy and SciPy.
"""

import numpy as np
import pytest
from scipy_formulas import SCIPY, quietly

import turnout as tn


def arrays(batch=9, seed=0):
    random = np.random.default_rng([batch, seed])

    def normal(*shape):
        return random.normal(size=shape)

    holes = normal(batch, 3)
    holes[0, 0] = holes[1, 2] = holes[2, 2] = holes[-1, 1] = np.nan
    edges = np.triu(random.random((12, 12)) < 0.4, 1)
    edges[0], edges[:, 5], edges[5] = np.arange(12) == 7, False, False
    return {
        "x": normal(batch, 3),
        "y": normal(batch, 2),
        "z": normal(batch, 3) + 1j * normal(batch, 3),
        "line": normal(batch),
        "cube": normal(batch, 4, 3),
        "holes": holes,
        "weights": random.uniform(0.5, 2, batch),
        "times": random.integers(1, 4, batch),
        "p": normal(4),
        "q": normal(3),
        "poles": np.array([2.0, -1.0, 0.4]) + 0.1 * normal(3),
        "taps": normal(2, 3),
        "square": normal(4, 4),
        "ints": random.integers(-2, 3, (batch, 3)),
        "bits": random.integers(0, 2, (batch, 6)),
        "ties": random.choice([0.0, -1.5, 1.5, 2.0, np.nan, np.inf, -np.inf], batch + 3),
        "steps": np.sort(normal(batch)),
        "edges": edges,
        "squares": normal(batch, 3, 3) + 3 * np.eye(3),
        "mixed": normal(3, 3) + 1j * normal(3, 3),
        "positive": (root := normal(3, 3) + 1j * normal(3, 3)) @ root.conj().T + np.eye(3),
    }


def calls(names, *argument_lists):
    return [f"xp.{name}({each})" for name in names.split() for each in argument_lists]


# These rows also run under jit and vmap, and have their gradients checked.
GROUPS = {
    "statistics": [
        *calls("cov corrcoef", "x, y, rowvar=False", "z.T"),
        "xp.cov(x.T, bias=True, fweights=times)",
        "xp.cov(x.T, ddof=2, fweights=times, aweights=weights)",
        *calls("cov corrcoef", "holes.T, nan_policy='omit'"),
        *calls("cov corrcoef", "holes.T, aweights=weights, nan_policy='pairwise'"),
        *calls("moments", "x", "cube, (0, 2), correction=1, keepdims=True"),
    ],
    "polynomials": [
        *calls("polyval", "p, x", "q, z", "p, x, center=0.5, scale=q[0]"),
        *calls("polyder", "p", "p, 2"),
        *calls("polyder_product polyder_quotient", "p, q"),
        *calls("polyint", "p", "p, 2, q"),
    ],
    "convolutions": [
        *calls("convolve correlate", "line, p", "line, p, 'same'", "p, line, 'same'"),
        *calls("signal.convolve signal.correlate", "p, line, 'same'", "taps, x, 'valid'"),
        *calls(
            "signal.convolve2d signal.correlate2d", "x, taps, 'same'", "x, taps, 'full', 'symm'"
        ),
        "xp.signal.correlate(z, z[:2])",
        "xp.signal.convolve(ints, ints[:2])",
        "xp.signal.imfilter(cube, taps, 'replicate', axes=(1, 0))",
        "xp.signal.imfilter(cube, cube[:2, :2], 'circular', convolve=True)",
    ],
    "lfilter": [
        *calls(
            "signal.lfilter", "p, poles, line", "q[:1], poles, x, 0, taps", "p, poles[:1], line"
        ),
    ],
    "order": [
        *calls("topk", "x, 2", "line, 3, 0, False", "ints, 4, 0"),
        *calls("sort_by_magnitude", "x, 0", "ints, descending=True"),
        *calls("sort_rows", "ints", "ints, [2, 0], descending=[True, False]"),
        *calls("lexsort", "(line, times)", "bits.T"),
        *calls("median", "x, 1", "cube, (0, 1), keepdims=True"),
        "xp.nanmedian(holes, 0)",
        *calls("searchsorted", "steps, x", "steps, steps, 'right'"),
    ],
    "sets": [
        *calls("nonzero", "ints, size=5", "ints, size=5, last=True", "times - 1, size=14"),
        "xp.unique(ints, True, True, True, size=7, fill_value=9)",
        "xp.unique(bits[:, :2], True, True, True, axis=0, sorted=False, last=True, size=5)",
        "xp.unique_all(line, size=4)",
        *calls("union1d setdiff1d", "ints, times, size=6"),
        "xp.intersect1d(ints, times, return_indices=True, size=3)",
        *calls("isin locate", "ints, times"),
    ],
    "structure": [
        *calls("linalg.issymmetric", "square", "square + square.T", "square - square.T, skew=True"),
        "xp.linalg.ishermitian(z[:3] + xp.conj(z[:3].T))",
        "xp.linalg.bandwidth(xp.triu(square, -1))",
    ],
    "systems": [
        *calls("linalg.solve", "square, p", "squares, x.T", "squares[0], cube.mT", "mixed, z.T"),
        *calls("linalg.solve", "squares, cube, left=False", "mixed, z, left=False"),
        *calls("linalg.solve", "mixed, q, assume_a='sym'", "positive, z.T, assume_a='pos'"),
        "xp.linalg.solve(positive, z, assume_a='her', lower=True, left=False)",
        *calls("linalg.solve_triangular", "squares, x.T", "mixed, z.T, 'C', True, True"),
        *calls("linalg.inv linalg.det linalg.slogdet", "squares", "mixed"),
        *calls(
            "linalg.cholesky",
            "positive",
            "squares @ squares.mT + xp.eye(3, dtype=x.dtype), upper=True",
        ),
        *calls("linalg.matrix_power", "squares, 3", "mixed, -2"),
    ],
    "norms": [
        *calls("linalg.vector_norm", "x", "z, axis=1, ord=1", "cube, axis=(0, 2), ord=3"),
        *calls("linalg.matrix_norm", "cube", "z, ord=1", "cube, keepdims=True, ord=-xp.inf"),
        *calls("linalg.norm", "cube", "x, xp.inf, 0", "cube, 1, (2, 0), True"),
        *calls("linalg.cond linalg.rcond", "squares, 1", "mixed, 'fro'"),
        *calls("linalg.trace linalg.diagonal", "cube, offset=-1"),
        *calls("linalg.cross", "x, q", "z.T, x.T, axis=0"),
        "xp.linalg.outer(p, line)",
    ],
    "spectra": [
        *calls("linalg.lu linalg.qr linalg.svdvals linalg.pinv", "cube", "cube.mT", "mixed"),
        *calls("linalg.qr", "cube, 'complete'", "mixed, pivoting=True", "cube, 'r'"),
        *calls("linalg.eigvalsh", "squares", "mixed, 'U'"),
        *calls("linalg.matrix_norm", "cube, ord=2", "mixed, ord='nuc'"),
        *calls("linalg.cond linalg.matrix_rank", "squares"),
        *calls("linalg.lstsq", "square[:, :3], p", "z, y"),
        *calls("polyfit", "line, weights, 2", "line, y, 1, w=weights"),
        "xp.polyfit(line, y, 3, full=True)[:4]",
    ],
}

CORNERS = {
    "statistics": [
        *calls("cov corrcoef", "line", "line, weights", "holes.T", "x[:1].T", "x[:0].T", "x[:0]"),
        *calls("cov corrcoef", "z.T + holes.T, nan_policy='omit'"),
        *calls("cov corrcoef", "holes[:3].T[::2], nan_policy='pairwise'"),
        "xp.cov(z.T + holes.T, nan_policy='pairwise')",
        *calls("moments", "z, 0", "holes, 0", "x[:0], 0", "x, ()", "xp.abs(x) / 0"),
    ],
    "polynomials": [
        *calls("polyval", "p[:0], x", "[0.1, 2], x", "times, ints", "x, q", "p, 2.0", "p, ties"),
        *calls("polyder", "p, 0", "p, 9", "times", "z[0]"),
        "xp.polyder_product(p[:1], q)",
        *calls("polyint", "p, 0", "p, 3, 2.0", "p, 2, [0.1, 0.2]", "p[:0]"),
    ],
    "convolutions": [
        *calls("convolve correlate", "p, line, 'full'", "q, z[:, 0], 'valid'", "line, [0.1, 1j]"),
        *calls("convolve", "times > 1, times[:2] > 1", "line, 2.0", "holes[:, 0], q"),
        *calls("signal.convolve signal.correlate", "cube, cube[:2, :2, :2], 'same'"),
        *calls("signal.convolve2d signal.correlate2d", "taps, x, 'valid'", "taps, square, 'same'"),
        *calls("signal.correlate2d", "taps, square, 'full', 'wrap'", "x, taps, 'same', 'fill', 2"),
        *calls(
            "signal.imfilter", "x, square, 'symmetric'", "x, p, fillvalue=3", "z, z[:2]", "x[:0], q"
        ),
    ],
    "lfilter": [
        *calls("signal.lfilter", "p, poles, q[:2], -1, q", "2.0, 4.0, line", "p, poles, holes, 0"),
        *calls(
            "signal.lfilter", "[1, 0.1j], [1, 0.5j], z, 0, z[:1]", "q, poles, cube, 1, taps[None]"
        ),
        *calls("signal.lfilter", "p, 2.0, line, 0, q", "p, poles, z, 0"),
    ],
    "order": [
        *calls("topk", "ties, 9", "ties, 9, 0, False", "x, 0"),
        *calls("sort_by_magnitude", "ties", "ints + 1j * ints[::-1], 0"),
        "xp.sort_by_magnitude(xp.astype(ints * 64, xp.int8), 0)",
        *calls("sort_rows", "bits", "bits, descending=True", "holes, [2]", "x[:0]"),
        *calls("median nanmedian", "holes, 0", "ties", "x[:0], 0", "holes[:1, :1]", "x[0, 0]"),
        *calls(
            "searchsorted", "xp.sort(ties), ties", "xp.sort(ties), ties, 'right'", "line[:0], x"
        ),
        *calls("searchsorted", "line, x, 'left', xp.argsort(line)", "steps, 0", "xp.sort(z[0]), z"),
    ],
    "sets": [
        *calls(
            "nonzero", "cube > 0", "ties", "ints, limit=3, last=True", "times, limit=20", "x * 0"
        ),
        *calls("nonzero", "x[:0]", "x[:0], size=2, fill_value=0", "times, size=12, last=True"),
        *calls("unique", "ties, True, True, True", "ties, True, True, True, sorted=False"),
        *calls("unique", "ints, True, last=True", "bits.T > 0, True, True, True, axis=1"),
        *calls("unique", "holes * 0, True, axis=0", "x[:0], True, True, True", "x[:0], size=2"),
        *calls("unique", "x[0, 0], True, True", "xp.round(z)"),
        *calls("unique_all unique_counts unique_inverse unique_values", "ties"),
        *calls("union1d setdiff1d intersect1d isin", "ties, ties[:4]", "x[:0], p", "p, x[:0]"),
        "xp.isin(ints, [1, -2], invert=True)",
        "xp.locate(ties, ties)",
    ],
    "structure": [
        *calls(
            "linalg.issymmetric linalg.ishermitian", "z[:3] + z[:3].T", "holes[:1, :1]", "x[:0, :0]"
        ),
        *calls("linalg.issymmetric", "square, atol=9.0", "square, rtol=0.1", "cube[:, :3]"),
        *calls("linalg.issymmetric", "ints[:3] - ints[:3].T, skew=True", "ints[:3], skew=True"),
        "xp.linalg.ishermitian(z[:3] - xp.conj(z[:3].T), skew=True)",
        *calls("linalg.bandwidth", "x", "x * 0", "x[:0]", "xp.tril(cube, 1)", "edges"),
        *calls("linalg.reverse_cuthill_mckee", "edges", "edges | edges.T, symmetric_mode=True"),
    ],
    "systems": [
        *calls("linalg.inv linalg.det linalg.slogdet linalg.cholesky", "x[:0, :0]", "squares[:0]"),
        *calls("linalg.det linalg.slogdet", "square * 0", "square * 1e80", "square * 1e-90"),
        *calls("linalg.solve", "squares[0], x[:0].T", "x[:0, :0], p[:0]", "x[:1, :1], p[:1]"),
        *calls("linalg.solve", "positive, z, assume_a='pos', left=False"),
        *calls("linalg.solve", "positive, q, assume_a='pos', lower=True"),
        *calls("linalg.solve_triangular", "mixed, z, 1, left=False", "mixed, z, 2, left=False"),
        *calls("linalg.matrix_power", "ints[:3], 5", "squares, 0"),
    ],
    "norms": [
        *calls("linalg.vector_norm", "ties, ord=0", "x[:0]", "holes, axis=0", "x, ord=-xp.inf"),
        *calls("linalg.vector_norm", "x * 0, ord=-1", "x, axis=(), keepdims=True"),
        *calls("linalg.cond", "square * 0", "square * 0, 1", "holes[:3], 1", "square, -2"),
    ],
    "spectra": [
        *calls("linalg.qr linalg.svdvals linalg.pinv", "x[:0]", "x[:0].T", "cube[:0]", "x * 0"),
        *calls(
            "linalg.pinv linalg.matrix_rank", "y @ taps", "x, rtol=0.7", "cube, rtol=weights / 4"
        ),
        "xp.linalg.lstsq(y @ taps, line)[::2]",
        "xp.linalg.lstsq(x.T, q)[0]",
        "xp.linalg.lu(cube, p_indices=True)",
        "xp.linalg.qr(x[:0].T, 'complete')",
        "xp.polyfit(line[:2], q[:2], 3)",
    ],
}


def run(row, xp, operands):
    """The results of a row, as a list."""
    results = quietly(eval, row, {"xp": xp, **operands})
    return list(results) if isinstance(results, list | tuple) else [results]


def on(device, operands):
    return {name: tn.asarray(array, device=device) for name, array in operands.items()}


def run_all(rows, tensors):
    return [run(row, tn, tensors) for row in rows]


def check(rows, results, operands, member=...):
    tn.eval(results)
    for row, found in zip(rows, results, strict=True):
        for result, expected in zip(found, run(row, SCIPY, operands), strict=True):
            np.testing.assert_allclose(
                result.numpy()[member], expected, 1e-11, 1e-12, err_msg=row, strict=True
            )


@pytest.mark.parametrize("group", GROUPS)
def test_matches_scipy_eagerly_and_under_jit(group, device):
    rows, operands = GROUPS[group], arrays()
    tensors = on(device, operands)
    for results in (run_all(rows, tensors), tn.jit(lambda own: run_all(rows, own))(tensors)):
        check(rows, results, operands)
        assert {result.device for found in results for result in found} == {device}


@pytest.mark.parametrize("group", CORNERS)
def test_corner_cases_match_scipy(group, device):
    check(CORNERS[group], run_all(CORNERS[group], on(device, arrays())), arrays())


@pytest.mark.parametrize("group", GROUPS)
def test_single_precision_stays_single(group):
    single = {"float64": np.float32, "complex128": np.complex64}
    operands = {name: x.astype(single.get(x.dtype.name, x.dtype)) for name, x in arrays().items()}
    results = run_all(GROUPS[group], on("cpu", operands))
    tn.eval(results)
    for row, found in zip(GROUPS[group], results, strict=True):
        for result, expected in zip(found, map(np.asarray, run(row, SCIPY, arrays())), strict=True):
            narrow = expected.astype(single.get(expected.dtype.name, expected.dtype))
            np.testing.assert_allclose(result.numpy(), narrow, 1e-5, 1e-5, err_msg=row, strict=True)


@pytest.mark.parametrize("group", GROUPS)
def test_under_vmap(group):
    members = [arrays(seed=seed) for seed in range(2)]
    stacked = {name: np.stack([each[name] for each in members]) for name in members[0]}
    results = tn.vmap(lambda own: run_all(GROUPS[group], own))(on("cpu", stacked))
    for member, operands in enumerate(members):
        check(GROUPS[group], results, operands, member)


@pytest.mark.parametrize("group", GROUPS)
def test_a_third_batch_size_compiles_nothing(group):
    # A binary search has one step for each bit of the length, which these sizes share.
    for batch in (9, 10, 11):
        before = tn.statistics().compilations
        check(GROUPS[group], run_all(GROUPS[group], on("cpu", arrays(batch))), arrays(batch))
    assert tn.statistics().compilations == before


def weighted_sum(row, xp, operands):
    total = 0
    for result in run(row, xp, operands):
        if result.dtype.name in ("float64", "complex128"):
            weights = np.random.default_rng(result.size).normal(size=(2, *result.shape))
            total = total + xp.sum(xp.real(result) * weights[0] + xp.imag(result) * weights[1])
    return total


@pytest.mark.parametrize("group", [each for each in GROUPS if each not in ("structure", "spectra")])
def test_gradients_match_finite_differences(group):
    operands = arrays()
    inexact = [name for name, array in operands.items() if array.dtype.kind in "fc"]
    tensors = on("cpu", operands)
    gradients = {}
    for row in GROUPS[group]:
        if any(result.dtype.kind in "fc" for result in run(row, SCIPY, operands)):
            names = compile(row, "", "eval").co_names
            gradients[row] = tn.grad(lambda own, row=row: weighted_sum(row, tn, tensors | own))(
                {name: tensors[name] for name in inexact if name in names}
            )
    assert gradients
    tn.eval(gradients)

    step = 1e-6
    for row, by_name in gradients.items():
        for name, gradient in by_name.items():
            direction = np.nan_to_num(arrays(seed=1)[name])
            ahead, behind = (
                weighted_sum(row, SCIPY, operands | {name: operands[name] + side * direction})
                for side in (step, -step)
            )
            slope = np.vdot(gradient.numpy(), direction).real
            assert slope == pytest.approx((ahead - behind) / (2 * step), 1e-6, 1e-6), (row, name)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("xp.cov(cube)", "cov: expected a vector or a matrix"),
        ("xp.cov(x, y)", "cov: the inputs have 3 and 2 observations"),
        ("xp.cov(x, aweights=p)", "cov: expected 3 real aweights"),
        ("xp.corrcoef(x, nan_policy='drop')", "corrcoef: nan_policy"),
        ("xp.moments(x, 2)", "moments: axis 2"),
        ("xp.polyval(2.0, x)", "polyval: expected coefficients"),
        ("xp.polyval(p, x, center=p)", "polyval: "),
        ("xp.polyder(p, -1)", "polyder: the order -1"),
        ("xp.polyder_quotient(p, x)", "polyder_quotient: expected a vector"),
        ("xp.polyint(p, 4, q)", "polyint: expected 1 or 4 constants"),
        ("xp.convolve(p[:0], q)", "convolve: .*not empty"),
        ("xp.convolve(*[xp.astype(p, xp.complex_int8)] * 2)", "convolve: expected a type"),
        ("xp.correlate(p, q, 'half')", "correlate: the mode"),
        ("xp.signal.convolve(x, p)", "convolve: expected two operands of rank 2"),
        ("xp.signal.convolve2d(x, square, 'valid')", "convolve2d: in valid mode"),
        ("xp.signal.imfilter(x, taps, 'mirror')", "imfilter: the boundary"),
        ("xp.signal.imfilter(line, taps)", "imfilter: a kernel of"),
        ("xp.signal.imfilter(x, square, mode='valid')", "imfilter: in valid mode"),
        ("xp.signal.lfilter(p, p[:0], line)", "lfilter: a must be a vector"),
        ("xp.signal.lfilter(p, q, line, zi=p)", r"lfilter: expected a state of \[3\]"),
        ("xp.signal.gaussian_kernel(3, 0)", "gaussian_kernel: sigma"),
        ("xp.signal.average_kernel(0)", "average_kernel: expected one or two sizes"),
        ("xp.signal.disk_kernel(-1)", "disk_kernel: the radius"),
        ("xp.signal.motion_kernel(0)", "motion_kernel: the length"),
        ("xp.signal.unsharp_kernel(2)", "unsharp_kernel: alpha"),
        ("xp.signal.sobel_kernel(dtype=xp.int8)", "sobel_kernel: expected a float type"),
        ("xp.topk(x, 4)", "topk: cannot take 4 of 3"),
        ("xp.sort_rows(x, [3])", "sort_rows: index 3"),
        ("xp.sort_rows(x, descending=[True, False])", "sort_rows: 2 directions"),
        ("xp.lexsort([p, q])", "lexsort: the keys' shapes differ"),
        ("xp.searchsorted(x, p)", "searchsorted: expected a sorted vector"),
        ("xp.searchsorted(p, q, 'middle')", "searchsorted: the side"),
        ("xp.nonzero(x, size=-1)", "nonzero: the size -1"),
        ("xp.nonzero(x, size=1, limit=1)", "nonzero: give a size or a limit"),
        ("xp.jit(xp.unique)(x)", "unique: .*pass a size"),
        ("xp.unique(x, axis=2)", "unique: axis 2"),
        ("xp.linalg.issymmetric(x)", "issymmetric: expected a square matrix"),
        ("xp.linalg.bandwidth(p)", "bandwidth: expected a matrix"),
        ("xp.jit(xp.linalg.reverse_cuthill_mckee)(edges)", "mckee: .*no value to read"),
        ("xp.linalg.inv(x)", "inv: expected a square matrix"),
        ("xp.linalg.qr(p)", "qr: expected a matrix"),
        ("xp.linalg.qr(x, 'raw')", "qr: 'raw' is not a mode"),
        ("xp.linalg.solve(square, q)", "solve: a matrix of .* does not fit"),
        ("xp.linalg.solve(square, p, assume_a='banded')", "solve: cannot assume"),
        ("xp.linalg.solve_triangular(square, p, 'X')", "trans must be"),
        ("xp.linalg.eigh(square, 'X')", "eigh: UPLO"),
        ("xp.linalg.lstsq(x, p)", "lstsq: a matrix of .* does not fit"),
        ("xp.linalg.matrix_norm(x, ord=3)", "matrix_norm: '3' is not an order"),
        ("xp.linalg.cond(x[:0])", "cond: an empty matrix"),
        ("xp.linalg.cross(p, p)", "cross: expected vectors of 3"),
        ("xp.polyfit(p, q, 1)", "polyfit: expected a vector of points"),
        (
            "xp.grad(lambda a: xp.sum(xp.linalg.eigvals(a).real))(x[:2, :2])",
            "eig has no derivative",
        ),
        ("xp.nextafter(z, z)", "nextafter: expected real"),
    ],
)
def test_refused_at_the_call(row, message):
    with pytest.raises(tn.Error, match=message):
        run(row, tn, on(None, arrays()))


def test_moments_keep_their_digits_far_from_zero(device):
    x = np.random.default_rng(0).normal(1e4, 1, 50_000).astype(np.float32)
    x[0] = 10_300
    mean, variance = tn.moments(tn.asarray(x, device=device))
    assert mean.item() == pytest.approx(x.mean(dtype=float), 1e-7)
    assert variance.item() == pytest.approx(x.var(dtype=float), 1e-5)


def test_a_negative_weight_gives_nan():
    assert np.isnan(tn.cov(arrays()["x"], aweights=[1, -1, 1]).numpy()).all()


def test_the_median_of_integers_and_of_huge_floats_does_not_overflow():
    assert tn.median(np.array([127, 126], np.int8)).item() == 126.5
    assert tn.median(np.array([1.5e308, 1.5e308])).item() == 1.5e308


def test_sets_of_many_elements(device):
    x = np.random.default_rng(0).integers(0, 3000, 20_000)
    tensor = tn.asarray(x, device=device)
    for found, expected in zip(tn.unique_all(tensor), np.unique_all(x), strict=True):
        np.testing.assert_array_equal(found.numpy(), expected, strict=True)
    np.testing.assert_array_equal(tn.isin(tensor, tensor[:999]), np.isin(x, x[:999]))


@pytest.mark.parametrize("largest", [True, False])
def test_a_few_of_many_elements(largest, device):
    x = np.round(np.random.default_rng(0).normal(size=(40_013, 3)), 1)
    x[[7, 999, 40_012], 0] = np.nan
    x[40_011, 1], x[40_010, 1], x[9:, 2] = 9, -9, np.nan
    for length in (40_013, 40_000):
        found = tn.topk(tn.asarray(x[:length], device=device), 9, 0, largest)
        for result, expected in zip(found, SCIPY.topk(x[:length], 9, 0, largest), strict=True):
            np.testing.assert_array_equal(result.numpy(), expected, strict=True)
