"""A use of each public function on an open size `n`, with what NumPy or SciPy gives.

A case is `call`, or `call  =>  reference` where NumPy spells it otherwise. `xp` is Turnout in the
call and NumPy in the reference.
"""
# ruff: noqa: E501

import numpy as np
import scipy.linalg
import scipy.signal
import scipy.special

import turnout as tn


def operands(n, seed):
    rng = np.random.default_rng([seed, n])
    squares = rng.normal(size=(n, 3, 3))
    return {
        "v": rng.normal(size=n),
        "w": rng.uniform(0.1, 0.9, n),
        "h": np.where(rng.random(n) < 0.2, np.nan, rng.normal(size=n)),
        "m": rng.normal(size=(n, 3)),
        "s": squares @ squares.transpose(0, 2, 1) + np.eye(3),
        "z": rng.normal(size=n) + 1j * rng.normal(size=n),
        "i": rng.integers(0, 3, n),
        "u": rng.integers(0, 50, n),
        "b": rng.random(n) < 0.5,
    }


def changed(x, key, value):
    x = x.copy()
    x[key] = value
    return x


def added(x, key, value):
    x = x.copy()
    np.add.at(x, key, value)
    return x


def standard(x, axes, eps=1e-5):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + eps)


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True, initial=-np.inf))
    return powers / powers.sum(-1, keepdims=True)


def rope(x):
    turned = (x[:, 0] + 1j * x[:, 1]) * np.exp(1j * np.arange(len(x)))
    return np.stack([turned.real, turned.imag], 1)


def slid(x, taps):
    return np.lib.stride_tricks.sliding_window_view(x, len(taps)) @ taps


def spread(x, taps):
    return np.convolve(np.stack([x, 0 * x], 1).ravel()[:-1], taps)


NAMES = {
    "K": np.array([0.5, -1.0, 2.0]),
    "A": np.array([[2.0, 1, 0], [1, 3, 1], [0.5, 1, 4]]),
    "np": np,
    "sl": scipy.linalg,
    "sg": scipy.signal,
    "sp": scipy.special,
} | {f.__name__: f for f in (changed, added, standard, softmax, rope, slid, spread)}


def universal():
    """The functions of floats that NumPy or SciPy has as ufuncs, so a new one needs no line here."""
    for name in dir(tn):
        prefix = "np" if hasattr(np, name) else "sp"
        ufunc = getattr(NAMES[prefix], name, None)
        if isinstance(ufunc, np.ufunc) and not ufunc.signature:
            arguments = ", ".join(["w", "v"][: ufunc.nin])
            if any(types.startswith("d" * ufunc.nin + "->") for types in ufunc.types):
                yield f"xp.{name}({arguments}) => {prefix}.{name}({arguments})"


# These share one plan, since no size is refused.
ELEMENTWISE = [
    *universal(),
    *(f"xp.{name}(z)" for name in ("angle", "conj", "imag", "real")),
    *(f"xp.bitwise_{name}(u, i)" for name in ("and", "or", "xor", "left_shift", "right_shift")),
    *"""
xp.acosh(w + 1)
xp.round(v * 9)
xp.nan_to_num(h)
xp.bitwise_invert(u)
xp.ldexp(v, i)
xp.clip(v, -1, w)
xp.where(b, v, w)
xp.astype(v, xp.int32)
xp.asarray(v)
xp.lgamma(w) => sp.gammaln(w)
xp.factorial(i) => sp.factorial(i)
xp.rsqrt(w) => w ** -0.5
xp.complex(v, w) => v + 1j * w
xp.affine(v, w, 2) => v * w + 2
xp.masked_fill(v, b, 2) => np.where(b, 2, v)
xp.nn.relu(v) => np.maximum(v, 0)
xp.nn.step(v) => v > 0
xp.nn.sigmoid(v) => sp.expit(v)
xp.nn.silu(v) => v * sp.expit(v)
xp.nn.gelu(v) => v * sp.ndtr(v)
xp.nn.softplus(v) => np.logaddexp(v, 0)
v / n
v * n ** -0.5 => v / np.sqrt(n)
v * (n / 3) + n // 2 - n % 3 + (n - 1) * (n + 1)
xp.where(n > 2, v, w)
""".strip().splitlines(),
]

OTHERS = [
    *(f"xp.{name}(m, axis=0)" for name in "sum prod mean min max var std argmin argmax median".split()),
    *(f"xp.nan{name}(h)" for name in "sum prod mean var std median cumsum cumprod".split()),
    *(f"xp.nan{name}(xp.concat([h, w]))" for name in ("min", "max", "argmin", "argmax")),
    *(f"xp.{name}(b)" for name in ("all", "any", "count_nonzero", "nonzero")),
    *(f"xp.{name}(v)" for name in "cumsum cumprod cumulative_sum cumulative_prod diff sort flip".split()),
    *(f"xp.{name}(u)" for name in ("unique", "unique_all", "unique_counts", "unique_inverse")),
    *(f"xp.{name}(u, i)" for name in ("union1d", "intersect1d", "setdiff1d", "isin")),
    *(f"xp.{name}((n, 2))" for name in ("zeros", "ones")),
    *(f"xp.{name}(m)" for name in ("zeros_like", "ones_like", "matrix_transpose", "tril", "triu")),
    *(f"xp.pad(v, (2, 3), '{mode}')" for mode in ("constant", "edge", "reflect", "symmetric", "wrap")),
    *(f"xp.{name}(v, K, '{mode}')" for name in ("convolve", "correlate") for mode in ("full", "same", "valid")),
    *(f"xp.signal.{name}(v, K, '{mode}') => sg.{name}(v, K, '{mode}') + v[0] * 0"
      for name in ("convolve", "correlate") for mode in ("same", "valid")),
    *(f"xp.signal.{name}2d(m, A, 'same') => sg.{name}2d(m, A, 'same') + v[0] * 0" for name in ("convolve", "correlate")),
    *(f"xp.fft.{name}(z)" for name in ("fft", "ifft", "fftshift", "ifftshift")),
    *(f"xp.fft.{name}(v)" for name in ("rfft", "ihfft")),
    *(f"xp.fft.{name}(z, n + 1) => np.fft.{name}(np.append(z, 0), n + 1)" for name in ("irfft", "hfft")),
    *(f"xp.fft.{name}(m)" for name in "fft2 ifft2 fftn ifftn rfft2 rfftn irfft2 irfftn".split()),
    *(f"xp.fft.{name}(n)" for name in ("fftfreq", "rfftfreq")),
    *(f"xp.linalg.{name}(s)" for name in "cholesky det slogdet inv eigvalsh cond diagonal trace matrix_norm".split()),
    *(f"xp.linalg.{name}(m)" for name in ("norm", "vector_norm", "pinv", "svdvals", "matrix_transpose")),
    *(f"xp.nn.conv{d}d(v[(None,) * {d + 1}], K[(None,) * {d + 1}]) => slid(v, K)[(None,) * {d + 1}]" for d in (1, 2, 3)),
    *(f"xp.nn.conv_transpose{d}d(v[(None,) * {d + 1}], K[(None,) * {d + 1}], stride=2) => spread(v, K)[(None,) * {d + 1}]"
      for d in (1, 2, 3)),
    *(f"xp.nn.{pool}_pool{d}d(v[(None,) * {d + 1}], (1,) * {d - 1} + (2,), 1) => "
      f"np.lib.stride_tricks.sliding_window_view(v, 2).{way}(1)[(None,) * {d + 1}]"
      for pool, way in (("max", "max"), ("avg", "mean")) for d in (1, 2, 3)),
    *"""
v[1024:], v[:-1024], v[::-2], v[3:7], v[-5:], v[n // 2:], v[:n // 3], v[n - 1::-3]
v[0], v[-1], m[n // 2]
v[b], m[b, 1:]
m[i[i < n]]
xp.assign(v, np.s_[1024:], 0) => changed(v, np.s_[1024:], 0)
xp.assign(m, np.s_[:-1024, 1], 7) => changed(m, np.s_[:-1024, 1], 7)
xp.assign(v, b, 2) => changed(v, b, 2)
xp.arange(n), xp.arange(2, n, 3), xp.arange(n, -n, -2)
xp.linspace(1, 2, n), xp.linspace(1, 2, n, endpoint=False)
xp.eye(n, 3, k=-1), xp.eye(3, n, k=n - 2)
xp.full((2, n), 3), xp.full_like(m, 3)
xp.empty(n), xp.empty_like(m) => np.zeros(n), np.zeros((n, 3))
xp.meshgrid(v, K)
xp.reshape(m, (3, n)), xp.reshape(m, -1), xp.reshape(m, (-1, 3)), xp.reshape(m, (n * 3, 1))
xp.flatten(m), xp.unflatten(m, 0, (1, n)) => m.ravel(), m[None]
xp.permute_dims(s, (2, 0, 1)), xp.moveaxis(s, 0, 2), xp.swapaxes(s, 0, 1)
xp.expand_dims(v, axis=1), xp.squeeze(m[None], 0)
xp.broadcast_to(K, (n, 3)), xp.broadcast_to(v, (2, n)), *xp.broadcast_arrays(m, K)
xp.concat([m, m * 2]), xp.stack([v, w], axis=1)
xp.split(xp.concat([v, w]), 2)
xp.split(v, [1, n // 2])
xp.unstack(m, axis=1)
xp.tile(v, 2), xp.tile(K, n), xp.repeat(v, 2), xp.repeat(K, n)
xp.roll(v, 3), xp.roll(v[1024:], 1), xp.roll(m, -n // 2, axis=0), xp.roll(K, n)
xp.pad(m, ((0, 5008 - n), (n % 2, 1))), xp.pad(K, (n, 1), 'reflect')
xp.pad(v, 1, constant_values=xp.sum(v))
xp.diag(m), xp.diag(v[:9], k=1), xp.diagonal(m, offset=-1), xp.tril(m, k=1 - n)
xp.take(K, i), xp.take_along_axis(m, i[:, None], axis=1)
xp.index_select(m, 1, i[:4]), xp.gather(m, 1, i[:, None]) => m[:, i[:4]], np.take_along_axis(m, i[:, None], 1)
xp.scatter(m, 1, i[:, None], v[:, None]) => changed(m, (np.arange(n), i), v)
xp.scatter_add(K, 0, i, v), xp.index_add(K, i, v) => added(K, i, v), added(K, i, v)
xp.write_slice(v, w[:2], 0) => changed(v, np.s_[:2], w[:2])
xp.write_slice_rotating(K, v, 1) => changed(K, (1 + np.arange(n)) % 3, v)
xp.ravel_multi_index([i, u], (3, n + 50)), *xp.unravel_index(u, (n + 10, 5))
xp.logsumexp(m, axis=0) => np.log(np.exp(m).sum(0))
xp.moments(m, axis=0) => m.mean(0), m.var(0)
xp.cummax(v)[0], xp.cummin(v)[0] => np.maximum.accumulate(v), np.minimum.accumulate(v)
xp.nancummax(h)[0], xp.nancummin(h)[0] => np.fmax.accumulate(h), np.fmin.accumulate(h)
xp.cov(m.T), xp.corrcoef(xp.concat([m, A]).T)
xp.argsort(u) => np.argsort(u, kind='stable')
xp.lexsort([i, u])
xp.topk(v, 2)[0] => np.sort(v)[[-1, -2]]
xp.topk(xp.astype(u, xp.int32), n // 2)[1] => np.argsort(-u, kind='stable')[:n // 2]
xp.sort_by_magnitude(v)[0] => v[np.argsort(abs(v))]
xp.sort_rows(m)[0] => m[np.argsort(m[:, 0])]
xp.searchsorted(xp.sort(v), K), xp.searchsorted(xp.arange(n), u * 100, side='right')
xp.unique_values(u) => np.unique(u)
xp.locate(np.arange(60), u) => np.array([[*u, k].index(k) if k in u else -1 for k in range(60)])
xp.matmul(m.T, m), xp.matmul(m, A), xp.dot(v, w), xp.vecdot(m, m, axis=0), xp.tensordot(m, s, axes=2)
xp.linalg.matmul(m, A), xp.linalg.vecdot(v, w), xp.linalg.tensordot(v, m, axes=1), xp.linalg.outer(v, K)
xp.outer(v, K), xp.kron(v, K), xp.einsum('ni,nij,n->j', m, s, v), xp.linalg.cross(m, m[::-1])
xp.syrk(m, transpose=True) => m.T @ m
xp.polyval(K, v), xp.polyval(v, K / 4), xp.polyint(v)
xp.polyder(v) => (v * np.arange(n)[::-1])[:-1]
xp.polyder_product(v, K) => np.polyder(np.convolve(v, K))
xp.polyder_quotient(v, K)[1] => np.convolve(K, K) + v[0] * 0
xp.polyfit(xp.concat([v, K]), xp.concat([w, K]), 1)
xp.signal.imfilter(m, A) => sg.correlate2d(m, A, 'same') + v[0] * 0
xp.signal.lfilter(K, np.array([1, -0.5]), v) => sg.lfilter(K, [1, -0.5], v) if n else v
xp.linalg.solve(s, m[..., None]), xp.linalg.matrix_power(s, -2)
xp.linalg.solve_triangular(A, m.T) => np.linalg.solve(np.triu(A), m.T)
xp.linalg.cholesky_ex(s)[0], xp.linalg.eigh(s)[0], xp.linalg.svd(s)[1] => np.linalg.cholesky(s), np.linalg.eigvalsh(s), np.linalg.svdvals(s)
xp.sort(xp.real(xp.linalg.eig(s)[0])), xp.sort(xp.real(xp.linalg.eigvals(s))) => (np.linalg.eigvalsh(s),) * 2
xp.abs(xp.linalg.qr(m)[1])
xp.linalg.lu(m)[2] => sl.lu(m)[2] if n else np.zeros((0, 3))
xp.linalg.lstsq(m, v)[0]
xp.linalg.matrix_rank(m) => np.linalg.matrix_rank(m) if n else 0
xp.linalg.rcond(s, 1) => 1 / np.linalg.cond(s, 1)
xp.linalg.issymmetric(s + s.mT), xp.linalg.ishermitian(s + A) => np.ones(n, bool), np.zeros(n, bool)
xp.linalg.bandwidth(m) => (max(n - 1, 0), 2 if n else 0)
xp.nn.softmax(m.T), xp.nn.log_softmax(m.T) => softmax(m.T), np.log(softmax(m.T))
xp.nn.layer_norm(m.T), xp.nn.rms_norm(v) => standard(m.T, 1), v / np.sqrt(np.mean(v * v) + 1e-6)
xp.nn.group_norm(m.T[None], 1) => standard(m.T[None], (1, 2))
xp.nn.batch_norm(xp.concat([m, A]), None, None, training=True)[0] => standard(np.concat([m, A]), 0)
xp.nn.linear(m, A, K), xp.nn.embedding(i, A) => m @ A.T + K, A[i]
xp.nn.rope(m[:, :2]) => rope(m)
xp.nn.scaled_dot_product_attention(A, m, m) => softmax(A @ m.T / 3 ** 0.5) @ m
xp.nn.cross_entropy(m, i) => -np.mean(np.log(softmax(m))[np.arange(n), i])
xp.sort(xp.random.permutation(n)), xp.sort(xp.random.permutation(v)) => np.arange(n), np.sort(v)
xp.random.integers(0, n + 1, n) <= n, xp.random.random(n) < 1, xp.random.uniform(w, 2) >= w => (np.ones(n, bool),) * 3
xp.isfinite(xp.random.normal(v, 1) + xp.random.standard_normal(n)) => np.ones(n, bool)
xp.random.philox(u * 0, 0) => np.full(n, 0x6CD10DF2FF1DAE59, np.uint64)
(lambda y: (y == 0) | (y == 2 * v))(xp.nn.dropout(v)) => np.ones(n, bool)
xp.grad(lambda x: xp.sum(x[1:] ** 2) / x.shape[0])(v) => changed(2 * v / max(n, 1), np.s_[:1], 0)
xp.value_and_grad(xp.sum)(v) => v.sum(), np.ones(n)
xp.jvp(xp.sin, v, w)[1], xp.vjp(xp.sin, v, w)[1] => (np.cos(v) * w,) * 2
xp.hvp(lambda x: xp.sum(x ** 3), v, w) => 6 * v * w
xp.hessian(lambda x: xp.sum(x ** 3), v[:7]) => np.diag(6 * v[:7])
xp.vmap(lambda row: row * n)(m), xp.vmap(xp.flip, 1)(m) => m * n, m.T[:, ::-1]
xp.jit(lambda x: x[x.shape[0] // 2:])(v) => v[n // 2:]
xp.cond(n > 2048, lambda x: x * 2, lambda x: x + n, v) => v * 2 if n > 2048 else v + n
xp.scan(lambda total, x: (total + x, total), xp.sum(v) * 0, v)[1] => np.cumsum(v) - v
xp.scan(lambda k, _: (k + 1, None), xp.asarray(0), length=n)[0] => n
xp.while_loop(lambda k: k < n, lambda k: k + 2, xp.asarray(0)) => n + n % 2
xp.grad(lambda x: xp.sum(xp.checkpoint(xp.sin)(x) * xp.stop_gradient(x)))(v) => np.cos(v) * v
xp.grad(lambda x: xp.sum(xp.erfinv(x)))(w) => np.pi ** 0.5 / 2 * np.exp(sp.erfinv(w) ** 2)
xp.jacobian(xp.sin)(v[:7]), xp.jacrev(xp.sum)(v), xp.jacfwd(lambda t: v * t)(K[0]) => np.diag(np.cos(v[:7])), np.ones(n), v
xp.isclose(v, w, 0.5), xp.allclose(v, v)
xp.nanany(h), xp.nanall(h) => np.any(~np.isnan(h)), True
xp.histogram(v, 4), xp.bincount(u), xp.bincount(i, w, 3)
xp.quantile(xp.concat([v, K]), 0.3), xp.percentile(A, w * 100), xp.nanquantile(xp.concat([h, K]), 0.5)
xp.interp(w, xp.sort(xp.concat([v, K])), xp.concat([K, w]))
xp.segment_sum(v, i, 3), xp.segment_max(v, i * 0, 1), xp.segment_min(v, i * 0, 1) => np.bincount(i, v, 3), v.max(initial=-np.inf)[None], v.min(initial=np.inf)[None]
xp.scatter_min(K, 0, i * 0, v)[0], xp.scatter_max(K, 0, i * 0, v)[0] => v.min(initial=0.5), v.max(initial=0.5)
xp.linalg.expm(s / 4), xp.linalg.cho_solve((xp.linalg.cholesky(s), True), K) => sl.expm(s / 4), np.linalg.solve(s, K)
xp.polyfit_ex(xp.concat([v, K]), xp.concat([w, K]), 1)[0] => np.polyfit(np.concat([v, K]), np.concat([w, K]), 1)
xp.nn.leaky_relu(w), xp.nn.prelu(w, K[:1]), xp.nn.elu(w), xp.nn.celu(w), xp.nn.relu6(w), xp.nn.hardtanh(w), xp.nn.selu(w) / 1.0507009873554805 => (w,) * 7
xp.nn.hardsigmoid(w), xp.nn.hardswish(w), xp.nn.softsign(w), xp.nn.logsigmoid(w), xp.nn.mish(w) => w / 6 + 0.5, w * (w / 6 + 0.5), w / (1 + w), sp.log_expit(w), w * np.tanh(np.logaddexp(0, w))
xp.nn.glu(xp.concat([v, w])), xp.nn.one_hot(i, 3), xp.nn.nll_loss(m, i) => v * sp.expit(w), np.eye(3)[i], -np.mean(m[np.arange(n), i])
xp.nn.mse_loss(v, w), xp.nn.l1_loss(v, w), xp.nn.huber_loss(v, w) => np.mean((v - w) ** 2), np.mean(abs(v - w)), np.mean(sp.huber(1, v - w))
xp.nn.binary_cross_entropy(w, b), xp.nn.binary_cross_entropy_with_logits(xp.log(w / (1 - w)), b) => (-np.mean(np.log(np.where(b, w, 1 - w))),) * 2
xp.nn.adaptive_avg_pool1d(v[None, None], 2).ravel(), xp.nn.adaptive_max_pool1d(v[None, None], 1).ravel() => np.array([v[:(n + 1) // 2].mean(), v[n // 2:].mean()]), v.max()[None]
xp.nn.adaptive_avg_pool2d(s[:, None], 1).ravel(), xp.nn.adaptive_max_pool2d(s[:, None], 1).ravel(), xp.nn.adaptive_avg_pool3d(s[:, None, None], 1).ravel(), xp.nn.adaptive_max_pool3d(s[:, None, None], 1).ravel() => (s.mean((1, 2)), s.max((1, 2))) * 2
xp.nn.interpolate(v[None, None], scale_factor=2).ravel() => v.repeat(2) + v[0] * 0
xp.nn.grid_sample(s[:, None], s[:, :1, None, :2] * 0).ravel() => s[:, 1, 1]
xp.random.gamma(w + 1) > 0, xp.random.beta(w, 2) < 1, xp.random.poisson(w) >= 0, xp.random.choice(3, n) < 3 => (np.ones(n, bool),) * 4
""".strip().splitlines(),
]  # fmt: skip

# Each needs a number, or a choice that the bounds do not settle. The manual lists them.
REFUSED = {
    "len(x)": "v * len(v)",
    "unstack": "xp.unstack(v)",
    "linalg.svd": "xp.linalg.svd(m)[1]",
    "nn.scaled_dot_product_attention": "xp.nn.scaled_dot_product_attention(m.T, m.T, A)",
    "cov": "xp.cov(m)",
    "signal.convolve2d": "xp.signal.convolve2d(m, A, 'valid')",
    "sort_rows": "xp.sort_rows(m.T, descending=True)[0]",
    "signal.average_kernel": "xp.signal.average_kernel(n)",
    "nn.avg_pool1d": "xp.nn.avg_pool1d(v[None, None], n)",
}

# These take no tensor and no size, or read their argument's values on the host.
WITHOUT_SIZES = """can_cast compile eval finfo from_dlpack iinfo isdtype load load_metadata named
load_weights memory_use release_memory result_type save_weights set_memory_limit statistics
options reset_telemetry synchronize telemetry time_kernels
linalg.reverse_cuthill_mckee random.default_rng random.seed signal.disk_kernel
signal.gaussian_kernel signal.laplacian_kernel signal.log_kernel signal.motion_kernel
signal.prewitt_kernel signal.sobel_kernel signal.unsharp_kernel custom_op
get_default_dtype set_default_dtype random.get_state random.set_state""".split()
