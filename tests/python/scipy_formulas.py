"""The numerical library as NumPy and SciPy compute it, under Turnout's names."""

import warnings
from types import SimpleNamespace

import numpy as np
import scipy.linalg
import scipy.ndimage
import scipy.signal
import scipy.sparse.csgraph


def covariance(plain, x, nan_policy, weights, **options):
    def of(rows, kept):
        chosen = {name: each[kept] for name, each in weights.items() if each is not None}
        return plain(x[rows][:, kept], **chosen, **options)

    present, count = ~np.isnan(x), len(x)
    if nan_policy == "omit":
        return of(slice(None), present.all(0))
    pairs = [(i, j) for i in range(count) for j in range(count)]
    return np.reshape([of([i, j], present[i] & present[j])[0, 1] for i, j in pairs], (count, -1))


def cov(x, *arguments, nan_policy=None, fweights=None, aweights=None, **options):
    weights = {"fweights": fweights, "aweights": aweights}
    if nan_policy is None:
        return np.cov(x, *arguments, **weights, **options)
    return covariance(np.cov, x, nan_policy, weights, **options)


def corrcoef(x, *arguments, nan_policy=None, aweights=None, **options):
    def weighted(x, aweights=None):
        matrix = np.cov(x, aweights=aweights)
        return matrix / np.sqrt(np.outer(np.diag(matrix), np.diag(matrix)))

    if nan_policy is None:
        return np.corrcoef(x, *arguments, **options)
    return covariance(weighted, x, nan_policy, {"aweights": aweights})


def moments(x, axis=None, correction=0, keepdims=False):
    return np.mean(x, axis, keepdims=keepdims), np.var(x, axis, ddof=correction, keepdims=keepdims)


def polyder_quotient(p, q):
    return np.convolve(np.polyder(p), q) - np.convolve(p, np.polyder(q)), np.convolve(q, q)


def imfilter(image, kernel, boundary="constant", fillvalue=0, convolve=False, axes=None):
    modes = {"replicate": "nearest", "symmetric": "reflect", "circular": "wrap"}
    function = scipy.ndimage.convolve if convolve else scipy.ndimage.correlate
    axes = axes or range(-kernel.ndim, 0)
    last = np.moveaxis(image, axes, range(-kernel.ndim, 0))
    taps = kernel.reshape((1,) * (image.ndim - kernel.ndim) + kernel.shape)
    result = function(last, taps, mode=modes.get(boundary, boundary), cval=fillvalue)
    return np.moveaxis(result, range(-kernel.ndim, 0), axes)


def ranks(x):
    return np.unique(x, return_inverse=True)[1]


def in_order(x, keys, axis):
    indices = np.lexsort(keys, axis)
    return np.take_along_axis(x, indices, axis), indices


def topk(x, k, axis=-1, largest=True):
    both = in_order(x, [-ranks(x) if largest else x], axis)
    return [np.take(each, range(k), axis) for each in both]


def sort_by_magnitude(x, axis=-1, descending=False):
    wide = x + 0.0
    return in_order(
        x, [ranks(key) * (1 - 2 * descending) for key in (np.angle(wide), abs(wide))], axis
    )


def sort_rows(x, columns=None, descending=False):
    keys = ranks(x if columns is None else x[:, columns]) * np.where(descending, -1, 1)
    indices = np.lexsort(keys.T[::-1])
    return x[indices], indices


def sized(x, size, fill, axis=0):
    if size is None:
        return x
    x = np.moveaxis(x, axis, 0)
    return np.moveaxis(np.concat([x, np.full((size, *x.shape[1:]), fill, x.dtype)])[:size], 0, axis)


def nonzero(x, size=None, limit=None, last=False, fill_value=-1):
    most = limit if size is None else size
    found = [each[::-1][:most][::-1] if last else each[:most] for each in np.nonzero(x)]
    return [sized(each, size, fill_value) for each in found]


def unique(x, *wanted, axis=None, sorted=True, last=False, size=None, fill_value=0, **options):
    _, first, inverse, counts = np.unique(x, True, True, True, axis, **options)
    groups = range(len(counts))
    chosen = np.array([np.flatnonzero(inverse == i)[-1] for i in groups]) if last else first
    order = np.argsort(groups if sorted else chosen)
    values = sized(np.take(x, chosen[order], axis), size, fill_value, axis or 0)
    others = (
        sized(chosen[order], size, -1),
        np.argsort(order)[inverse],
        sized(counts[order], size, 0),
    )
    return [values, *(each for each, asked in zip(others, wanted, strict=False) if asked)]


def with_size(function):
    def call(x, y, size=None, fill_value=0, **options):
        found = function(x, y, **options)
        if not isinstance(found, tuple):
            return sized(found, size, fill_value)
        return sized(found[0], size, fill_value), *(sized(each, size, -1) for each in found[1:])

    return call


def locate(x, members):
    hits = x[..., None] == members.ravel()
    return np.where(hits.any(-1), hits.argmax(-1), -1)


def symmetry(plain, mirror):
    def call(a, skew=False, **options):
        return np.all(a == -mirror(a), axis=(-2, -1)) if skew else plain(a, **options)

    return call


def reverse_cuthill_mckee(graph, **options):
    matrix = scipy.sparse.csr_array(graph)
    return scipy.sparse.csgraph.reverse_cuthill_mckee(matrix, **options).astype(np.int64)


def solve(a, b, left=True, **options):
    if options:
        strict = np.tril(a, -1) if options.get("lower") else np.triu(a, 1)
        if options["assume_a"] == "sym":
            a = strict + strict.T + np.diag(np.diag(a))
        else:
            a = strict + strict.conj().T + np.diag(np.diag(a).real)
    return np.linalg.solve(a, b) if left else np.linalg.solve(a.mT, b.mT).mT


def solve_triangular(a, b, trans=0, lower=False, unit_diagonal=False, left=True):
    a = np.tril(a) if lower else np.triu(a)
    if unit_diagonal:
        a = np.where(np.eye(a.shape[-1], dtype=bool), 1, a)
    return solve({0: a, 1: a.mT, 2: a.mT.conj(), "C": a.mT.conj()}[trans], b, left)


def lu(a, p_indices=False):
    p, lower, upper = scipy.linalg.lu(a, p_indices=p_indices)
    return p.astype(np.int64) if p_indices else p.real, lower, upper


def qr(a, mode="reduced", pivoting=False):
    if not pivoting:
        return np.linalg.qr(a, mode)
    q, r, order = scipy.linalg.qr(a, mode="economic", pivoting=True)
    return q, r, order.astype(np.int64)


def lstsq(a, b):
    solution, residuals, rank, values = np.linalg.lstsq(a, b)
    return solution, residuals, np.int64(rank), values


def polyfit(x, y, deg, full=False, **options):
    found = np.polyfit(x, y, deg, full=full, **options)
    return (found[0], found[1], np.int64(found[2]), found[3]) if full else found


class Reference(SimpleNamespace):
    """Takes from `module` whatever it does not define."""

    def __getattr__(self, name):
        return getattr(self.module, name)


def quietly(function, *arguments):
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore", RuntimeWarning)
        return function(*arguments)


SCIPY = Reference(
    module=np,
    cov=cov,
    corrcoef=corrcoef,
    moments=moments,
    polyval=lambda p, x, center=0, scale=1: np.polyval(p, (x - center) / scale if center else x),
    polyder_product=lambda p, q: np.polyder(np.convolve(p, q)),
    polyder_quotient=polyder_quotient,
    topk=topk,
    sort_by_magnitude=sort_by_magnitude,
    sort_rows=sort_rows,
    nonzero=nonzero,
    unique=unique,
    unique_all=lambda x, **options: unique(x, True, True, True, equal_nan=False, **options),
    unique_counts=lambda x: unique(x, False, False, True, equal_nan=False),
    unique_inverse=lambda x: unique(x, False, True, equal_nan=False),
    unique_values=lambda x: unique(x, equal_nan=False),
    union1d=with_size(np.union1d),
    setdiff1d=with_size(np.setdiff1d),
    intersect1d=with_size(np.intersect1d),
    locate=locate,
    polyfit=polyfit,
    signal=Reference(module=scipy.signal, imfilter=imfilter),
    linalg=Reference(
        module=np.linalg,
        solve=solve,
        solve_triangular=solve_triangular,
        lu=lu,
        qr=qr,
        lstsq=lstsq,
        rcond=lambda a, p: 1 / np.linalg.cond(a, p),
        issymmetric=symmetry(scipy.linalg.issymmetric, lambda a: a.mT),
        ishermitian=symmetry(scipy.linalg.ishermitian, lambda a: a.mT.conj()),
        bandwidth=lambda a: [np.asarray(each, np.int64) for each in scipy.linalg.bandwidth(a)],
        reverse_cuthill_mckee=reverse_cuthill_mckee,
    ),
)
