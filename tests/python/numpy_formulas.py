"""`NUMPY` is NumPy, with plain definitions of the functions that only Turnout has."""

import math
from types import SimpleNamespace

import numpy as np


def from_math(function):
    return lambda x: np.vectorize(function)(x).astype(x.dtype)


def scan(function, initial):
    def run(x, axis=None, include_initial=False, reverse=False):
        x, axis = (x.ravel(), 0) if axis is None else (x, axis)
        if reverse:
            return np.flip(run(np.flip(x, axis), axis, include_initial), axis)
        y = function(x, axis)
        return np.insert(y, 0, initial, axis) if include_initial else y

    return run


def running_extremes(beats, omit_nan):
    def run(x, axis=0, reverse=False):
        lines = np.moveaxis(x, axis, -1)
        values, indices = np.empty_like(lines), np.empty(lines.shape, np.int64)
        for line in np.ndindex(lines.shape[:-1]):
            best, place = np.nan, -1
            for i in range(lines.shape[-1])[:: -1 if reverse else 1]:
                value = lines[line][i]
                if (not omit_nan) if np.isnan(value) else (place < 0 or beats(value, best)):
                    best, place = value, i
                values[line][i], indices[line][i] = best, place
        return np.moveaxis(values, -1, axis), np.moveaxis(indices, -1, axis)

    return run


def assign(x, key, value):
    x = np.array(x)
    x[key] = value
    return x


def index_add(x, indices, updates):
    x = x.copy()
    np.add.at(x, indices, updates)
    return x


def places(axis, index):
    """Pairs of an element of `index` and the element that it points to."""
    for own in np.ndindex(index.shape):
        yield own, (*own[:axis], index[own], *own[axis + 1 :])


def gather(x, axis, index):
    return np.reshape([x[target] for _, target in places(axis, index)], index.shape)


def scatter(x, axis, index, source, add=False):
    x = x.copy()
    for own, target in places(axis, index):
        x[target] = (source[own] if np.ndim(source) else source) + (x[target] if add else 0)
    return x


def write_slice(x, update, position, axis=0):
    x = np.moveaxis(x, axis, 0).copy()
    for i, row in enumerate(np.moveaxis(update, axis, 0)):
        x[(position + i) % len(x)] = row
    return np.moveaxis(x, 0, axis)


def syrk(a, c=0, alpha=1, beta=1, transpose=False):
    return alpha * (a.mT @ a if transpose else a @ a.mT) + beta * c


def gelu_tanh(x, approximate):
    assert approximate == "tanh"
    return x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2


def by_channel(vector, x):
    return np.reshape(vector, (-1,) + (1,) * (x.ndim - 2))


def batch_norm(x, mean, var, weight=1, bias=0, training=False, momentum=0.1):
    axes = (0, *range(2, x.ndim))
    centre, spread = (x.mean(axes), x.var(axes)) if training else (mean, var)
    y = (x - by_channel(centre, x)) / np.sqrt(by_channel(spread, x) + 1e-5)
    if training:
        mean = mean + momentum * (centre - mean)
        var = var + momentum * (x.var(axes, ddof=1) - var)
    return y * by_channel(weight, x) + by_channel(bias, x), mean, var


def group_norm(x, count, weight=1, bias=0):
    groups = x.reshape(len(x), count, -1)
    y = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + 1e-5)
    return y.reshape(x.shape) * by_channel(weight, x) + by_channel(bias, x)


def conv_transpose(x, weight, bias=0, stride=1, padding=0, output_padding=0, groups=1, dilation=1):
    """Each element of `x` adds a copy of the filter to the result."""
    stride, padding, extra, dilation, _ = np.broadcast_arrays(
        stride, padding, output_padding, dilation, x.shape[2:]
    )
    space, window = np.array(x.shape[2:]), np.array(weight.shape[2:])
    size = (space - 1) * stride + (window - 1) * dilation + 1 + extra
    y = np.zeros((len(x), groups, weight.shape[1], *size))
    images = x.reshape(len(x), groups, -1, *space)
    filters = weight.reshape(groups, -1, *weight.shape[1:])
    for tap in np.ndindex(*window):
        where = map(slice, tap * dilation, tap * dilation + (space - 1) * stride + 1, stride)
        y[..., *where] += np.einsum("ngi...,gio->ngo...", images, filters[..., *tap])
    y = y.reshape(len(x), -1, *size)[..., *map(slice, padding, size - padding)]
    return y + by_channel(bias, x)


def rope(x, offset=0, base=10000, interleaved=False, scale=1, dims=None):
    dims = dims or x.shape[-1]
    first = slice(0, dims, 2) if interleaved else slice(dims // 2)
    second = slice(1, dims, 2) if interleaved else slice(dims // 2, dims)
    positions = np.add.outer(offset, np.arange(x.shape[-2])) * scale
    angles = positions[..., None] * base ** (-np.arange(0, dims, 2) / dims)
    turned = (x[..., first] + 1j * x[..., second]) * np.exp(1j * angles)
    return assign(assign(x, (..., first), turned.real), (..., second), turned.imag)


def cross_entropy(logits, target):
    return np.mean(np.logaddexp.reduce(logits, 1) - logits[range(len(target)), target])


NN = SimpleNamespace(
    step=lambda x: (x > 0).astype(x.dtype),
    gelu=gelu_tanh,
    softplus=lambda x, beta=1: np.logaddexp(x * beta, 0) / beta,
    batch_norm=batch_norm,
    group_norm=group_norm,
    rope=rope,
    cross_entropy=cross_entropy,
    **{f"conv_transpose{n}d": conv_transpose for n in (1, 2, 3)},
)

FORMULAS = {
    **{name: from_math(getattr(math, name)) for name in ["erf", "erfc", "gamma", "lgamma"]},
    "nn": NN,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "logsumexp": lambda x, **options: np.log(np.sum(np.exp(x), **options)),
    "factorial": from_math(lambda x: math.gamma(x + 1)),
    "affine": lambda x, scale, shift: x * scale + shift,
    "masked_fill": lambda x, mask, value: np.where(mask, value, x),
    "cumsum": scan(np.cumsum, 0),
    "cumprod": scan(np.cumprod, 1),
    "nancumsum": scan(np.nancumsum, 0),
    "nancumprod": scan(np.nancumprod, 1),
    "cummin": running_extremes(np.less_equal, False),
    "cummax": running_extremes(np.greater_equal, False),
    "nancummin": running_extremes(np.less_equal, True),
    "nancummax": running_extremes(np.greater_equal, True),
    "flatten": lambda x, start, end: x.reshape(*x.shape[:start], -1, *x.shape[end + 1 :]),
    "unflatten": lambda x, axis, sizes: x.reshape(*x.shape[:axis], *sizes, *x.shape[axis + 1 :]),
    "index_select": lambda x, axis, index: np.take(x, index, axis),
    "index_add": index_add,
    "gather": gather,
    "scatter": scatter,
    "scatter_add": lambda *arguments: scatter(*arguments, add=True),
    "assign": assign,
    "write_slice": write_slice,
    "write_slice_rotating": write_slice,
    "syrk": syrk,
}

NUMPY = SimpleNamespace(**vars(np) | FORMULAS)
