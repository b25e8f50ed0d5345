"""The functions that are spelled in others. One table checks values, gradients and plan reuse.

Each row is evaluated with `xp` as Turnout and as NumPy. Most arrays have a batch axis first.
"""

import numpy as np
import pytest
from numpy_formulas import NUMPY

import turnout as tn


def arrays(batch):
    random = np.random.default_rng(batch)
    holes = random.normal(size=(batch, 4))
    holes[0, 0] = holes[1, 2] = holes[1, 3] = holes[-1, 1] = np.nan
    return {
        "x": random.normal(size=(batch, 4)),
        "y": random.normal(size=(batch, 4)),
        "cube": random.normal(size=(batch, 3, 4)),
        "images": random.normal(size=(batch, 4, 3, 2)),
        "filters": random.normal(size=(4, 2, 2, 3)),
        "square": random.normal(size=(4, 4)),
        "row": random.normal(size=4),
        "spread": random.uniform(0.5, 2, size=4),
        "whole": np.arange(4.0),
        "holes": holes,
        "ints": random.integers(0, 4, size=(batch, 4)),
        "labels": random.integers(0, 4, size=batch),
        "mask": random.random((batch, 4)) < 0.5,
        "picks": np.array([2, 0, 2]),
        "position": np.array(batch - 2),
    }


def calls(names, *argument_lists):
    return [f"xp.{name}({each})" for name in names.split() for each in argument_lists]


# No row depends on the batch size other than through its operands' shapes.
GROUPS = {
    "elementwise": [
        "xp.affine(x, row, 0.5)",
        "xp.ldexp(x, ints - 2)",
        "xp.factorial(xp.abs(x))",
        "xp.factorial(whole)",
        "xp.logaddexp(x, row)",
        "xp.logaddexp(x, x)",
        "xp.signbit(x)",
        "xp.positive(x)",
        "xp.masked_fill(x, mask, 3)",
        "xp.nan_to_num(holes, nan=2)",
        "xp.nn.step(x)",
        "xp.nn.gelu(x, approximate='tanh')",
        "xp.nn.softplus(x, beta=2)",
    ],
    "reductions": [
        *calls("nansum nanprod nanmean nanmin nanargmax", "holes, axis=0"),
        *calls("nanmax nanargmin nanstd", "holes, keepdims=True"),
        "xp.nanvar(holes, axis=0, correction=1)",
        "xp.argmin(cube, keepdims=True)",
    ],
    "scans": [
        "xp.cumsum(x)",
        "xp.cumsum(x, 0, reverse=True, include_initial=True)",
        "xp.cumprod(x, 1, include_initial=True)",
        *calls("nancumsum nancumprod", "holes, 0, reverse=True"),
        "xp.cummin(x, 0)",
        "xp.cummax(ints, 0, reverse=True)",
        "xp.nancummax(holes[1:], 1)",
        *calls("diff", "x, 2, axis=0", "x, prepend=1, append=y", "mask"),
    ],
    "movement": [
        "xp.meshgrid(x[:, 0], row)",
        "xp.broadcast_arrays(cube[:, :, :1], row)",
        "xp.flatten(cube, 0, 1)",
        "xp.unflatten(x, 1, (2, -1))",
        "xp.moveaxis(images, (0, 1), (-1, 0))",
        "xp.swapaxes(cube, 0, -1)",
        *calls("split", "xp.concat([x, y]), 2", "x, [2]"),
        "xp.unstack(cube, axis=1)",
        "xp.tile(x, (2, 2, 1))",
        *calls("repeat", "x, 2", "cube, picks, axis=1"),
        *calls("roll", "x, 3", "x, (-13, 1), (0, 1)"),
        *calls("diag", "x[:, 0], -1", "x, 1"),
        "xp.diagonal(cube, -2, 0, 2)",
        *[f"xp.pad(x, ((2, 3), (9, 7)), '{mode}')" for mode in ["reflect", "symmetric", "wrap"]],
        "xp.pad(x, ((20, 1), (0, 1)), 'edge')",
        "xp.pad(x, ((30, 25), (3, 0)), 'reflect')",
    ],
    "indexing": [
        "images[picks, :, picks]",
        "images[:, 1, None, picks]",
        "xp.index_select(x, 1, picks)",
        "xp.gather(x, 0, ints[:, :3])",
        "xp.scatter(x, 1, ints[1:, :2], y)",
        "xp.scatter_add(x, 0, ints, y)",
        *calls("assign", "x, 1, row", "x, np.s_[:, -1], y[:, 0]", "x, np.s_[::-2, 1:], 7"),
        *calls("assign", "x, mask, 0", "cube, np.s_[picks, :, picks], square[:3, :3]"),
        *calls("write_slice", "x, square[:2], position", "x, y[:, :2], 1, axis=1"),
        *calls("write_slice_rotating", "x, square, position", "square, x, -7"),
        "xp.ravel_multi_index((ints, labels[:, None]), (4, 5))",
        "xp.unravel_index(ints * 5, (2, 3, 4))",
    ],
    "contractions": [
        *calls("dot", "cube, square", "x, row"),
        "xp.vecdot(x, y, axis=0)",
        *calls("tensordot", "cube, images, ((0, 2), (0, 1))"),
        *calls("outer kron", "x, row"),
        *calls("syrk", "cube", "x, square, alpha=2, beta=-1, transpose=True"),
        "xp.einsum('bij,bjik->bk', cube, images)",
        "xp.einsum('...j,jj,kj->k...', cube, square, x)",
        "xp.einsum('ba,bc,ad,c', x, y, square, row)",
    ],
    "network": [
        "xp.nn.batch_norm(images, row, spread, square[0], square[1])",
        "xp.nn.batch_norm(images, row, spread, square[0], training=True, momentum=0.3)",
        "xp.nn.group_norm(images, 2, row, spread)",
        "xp.nn.conv_transpose1d(cube.mT, filters[..., 0], stride=2, padding=2, output_padding=1)",
        "xp.nn.conv_transpose2d(images, filters, row, (2, 1), (0, 1), 1, groups=2, dilation=2)",
        "xp.nn.conv_transpose3d(images[..., None], filters[:, :, None], stride=(1, 2, 3))",
        "xp.nn.rope(cube, position)",
        "xp.nn.rope(xp.concat([cube, cube], axis=2), labels, interleaved=True, base=9, dims=6)",
        "xp.nn.cross_entropy(x.T, picks[np.array([0, 1, 1, 2])])",
    ],
}

# Corner cases, and the rows whose shapes depend on data.
ONCE = [
    *calls("arange", "0.5, 3, 0.7, dtype=xp.float64", "2.5, dtype=xp.float64"),
    "xp.arange(1, 0, 0.5, dtype=xp.float64)",
    "xp.linspace(0, 1, 4, endpoint=False, dtype=xp.float64)",
    "xp.meshgrid(row, picks, spread, indexing='ij')",
    "xp.sum(ints, dtype=xp.int8)",
    "xp.cumulative_prod(picks, dtype=xp.float64, include_initial=True)",
    "xp.cummax(holes, 0)",
    *calls("nancummin", "holes, 0", "holes, 0, reverse=True"),
    "xp.nanmax(ints)",
    "xp.diff(row, 5)",
    "xp.repeat(row, [0, 2, 0, 1])",
    "xp.repeat(x, 0, axis=1)",
    "xp.roll(x[:0], 2, 0)",
    "xp.diagonal(x, 9)",
    "xp.diag(row > 0, 2)",
    "xp.pad(x[:1], 2, 'reflect')",
    "x[mask]",
    "cube[mask[:, :3], 1:]",
    "x[:, [True, False, False, True]]",
    "x[x[0, 0] > 9]",
    "images[:, picks, ..., picks, :]",
    "xp.nonzero(ints)",
    *calls("assign", "x, mask, y[mask]", "x, ..., row[None, None]", "x[0, 0], (), 2"),
    "xp.scatter(ints, 1, ints, 9)",
    "xp.unravel_index(picks * 10**11 + 7, (10**6, 10**6))",
    *calls("ravel_multi_index", "(picks - 1, picks), (2, 2), 'wrap'", "(picks - 1,), 1, 'clip'"),
    *calls("dot", "row, row", "2, x", "ints, ints.T"),
    *calls("tensordot", "row, picks, 0", "x, y"),
    *calls("einsum", "'ii', square", "'iij->j', cube[:4].mT", "'ij,ij->i', x, y[:1, :1]"),
    *calls("einsum", "'i,j->ji', row, spread", "'...i,...i', cube[:, :1], cube", "',i', 2.0, row"),
    "xp.einsum('ij,kj->ik', mask, mask)",
    "xp.einsum('ij,jk', x[:, :0], square[:0])",
]


def run(row, xp, operands):
    """The results of a row, as a list."""
    results = eval(row, {"xp": xp, "np": np, **operands})
    return list(results) if isinstance(results, list | tuple) else [results]


def on(device, operands):
    return {name: tn.asarray(array, device=device) for name, array in operands.items()}


def check_rows(rows, device, batch):
    operands = arrays(batch)
    tensors = on(device, operands)
    results = [run(row, tn, tensors) for row in rows]
    tn.eval(results)
    for row, found in zip(rows, results, strict=True):
        for result, expected in zip(found, run(row, NUMPY, operands), strict=True):
            np.testing.assert_allclose(
                result.numpy(), expected, 1e-12, 1e-12, err_msg=row, strict=True
            )


@pytest.mark.parametrize("group", GROUPS)
def test_matches_numpy(group, device):
    check_rows(GROUPS[group], device, 5)


@pytest.mark.parametrize("group", GROUPS)
def test_a_third_batch_size_compiles_nothing(group):
    check_rows(GROUPS[group], "cpu", 5)
    check_rows(GROUPS[group], "cpu", 7)
    before = tn.statistics().compilations
    check_rows(GROUPS[group], "cpu", 10)
    assert tn.statistics().compilations == before


def test_corner_cases_match_numpy():
    check_rows(ONCE, "cpu", 5)


def weighted_sum(row, xp, operands):
    total = 0
    for result in run(row, xp, operands):
        if result.dtype.name == "float64":
            weights = np.random.default_rng(result.size).normal(size=result.shape)
            total = total + xp.sum(result * weights)
    return total


@pytest.mark.parametrize("group", GROUPS)
def test_gradients_match_finite_differences(group):
    operands = arrays(5)
    floats = [name for name, array in operands.items() if array.dtype.kind == "f"]
    tensors = on("cpu", operands)
    gradients = {}
    for row in GROUPS[group]:
        if any(result.dtype.name == "float64" for result in run(row, NUMPY, operands)):
            used = {
                name: tensors[name] for name in floats if name in compile(row, "", "eval").co_names
            }
            gradients[row] = tn.grad(lambda own, row=row: weighted_sum(row, tn, tensors | own))(
                used
            )
    tn.eval(gradients)

    random, step = np.random.default_rng(0), 1e-6
    for row, by_name in gradients.items():
        for name, gradient in by_name.items():
            direction = random.normal(size=gradient.shape)
            ahead, behind = (
                weighted_sum(row, NUMPY, operands | {name: operands[name] + side * direction})
                for side in (step, -step)
            )
            slope = np.sum(gradient.numpy() * direction)
            assert slope == pytest.approx((ahead - behind) / (2 * step), 1e-6, 1e-6), (row, name)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("xp.arange(0, np.inf, 1.0)", "arange: cannot count"),
        ("xp.arange(0, 1, 0.0)", "arange: the step"),
        ("xp.meshgrid(row, indexing='yx')", "meshgrid: indexing"),
        ("xp.ldexp(x, y)", "ldexp: expected integer"),
        ("xp.masked_fill(row, mask, 0)", r"masked_fill: .* bool\[5, 4\]"),
        ("xp.nanmin(x[:0])", "axis 0 is empty"),
        ("xp.cummax(x, 2)", "cummax: axis 2"),
        ("xp.diff(x, -1)", "diff: the order"),
        ("xp.diff(x, append=row)", "diff: .*ranks differ"),
        ("xp.flatten(cube, 2, 1)", "flatten: axis 2 comes after"),
        ("xp.unflatten(x, 1, (3, -1))", "unflatten: .*counts differ"),
        ("xp.moveaxis(cube, (0, 1), 2)", "moveaxis: 2 sources"),
        ("xp.split(x, 2)", "split: size 5"),
        ("xp.tile(x, -1)", "tile: the count -1"),
        ("xp.repeat(row, [1, 2])", "repeat: expected 1 or 4"),
        ("xp.repeat(picks, picks - 1)", "repeat: the count -1"),
        ("xp.roll(cube, (1, 2), (0, 1, 2))", "roll: 2 shifts"),
        ("xp.diag(cube)", "diag: expected a vector"),
        ("xp.diagonal(x, 0, 1, -1)", "diagonal: axis 1 is repeated"),
        ("xp.pad(x, 1, 'mean')", "pad: the mode"),
        ("xp.pad(x, -1, 'edge')", "pad: .*negative"),
        ("xp.pad(x[:0], 1, 'wrap')", "pad: axis 0"),
        ("x[mask.T]", r"mask of \[4, 5\]"),
        ("x[picks, 4]", "index 4 is out of range"),
        ("xp.jit(lambda x: x[x > 0])(x)", "mask: .*no value to read"),
        ("xp.index_select(x, 0, ints)", "index_select: expected a vector"),
        ("xp.gather(square, 1, ints)", "gather: an index of"),
        ("xp.scatter(x, 1, ints, square)", "scatter: a source of"),
        ("xp.assign(x, 0, picks)", "assign: cannot broadcast"),
        ("xp.assign(x, 5, 0)", "index 5 is out of range"),
        ("xp.write_slice(x, square, 2)", "write_slice: 4 elements at position 2"),
        ("xp.write_slice(x, square, -1)", "write_slice: 4 elements at position -1"),
        ("xp.write_slice(x, row, 0)", "write_slice: an update of"),
        ("xp.write_slice_rotating(x, square, 0.5)", "the position must be one integer"),
        ("xp.ravel_multi_index([picks], (2, 2))", "expected 2 indices"),
        ("xp.unravel_index(picks, (0, 2))", "unravel_index: expected positive"),
        ("xp.dot(x, y)", "dot: .*sizes differ"),
        ("xp.vecdot(x, row[:1])", "vecdot: .*sizes differ"),
        ("xp.tensordot(x, row, 2)", "tensordot: cannot contract 2"),
        ("xp.syrk(row)", "syrk: expected a matrix"),
        ("xp.einsum('ij,jk', x)", "expected 2 operands"),
        ("xp.einsum('ijk', x)", "'ijk' does not suit"),
        ("xp.einsum('ij,jk', x, y)", "sizes of 'j' differ"),
        ("xp.einsum('ij->k', x)", "'k' is repeated, or is in no operand"),
        ("xp.einsum('...i->i', x)", "the result needs"),
        ("xp.einsum('i1', x)", "expected a letter"),
        ("xp.nn.gelu(x, 'fast')", "gelu: approximate"),
        ("xp.nn.softplus(x, 0)", "softplus: beta"),
        ("xp.nn.batch_norm(x, None, None)", "inference needs"),
        ("xp.nn.batch_norm(x[:1], None, None, training=True)", "more than one value"),
        ("xp.nn.batch_norm(cube, row, spread)", "each of 3 channels"),
        ("xp.nn.group_norm(images, 3)", "4 channels do not divide"),
        ("xp.nn.conv_transpose1d(images, filters)", "conv_transpose1d: the input has 4"),
        ("xp.nn.conv_transpose2d(images, filters[:2])", "do not suit 4 input channels"),
        ("xp.nn.conv_transpose2d(images, filters, output_padding=1)", "output padding of 1"),
        ("xp.nn.conv_transpose2d(images, filters, padding=2)", "conv_transpose: .*padding"),
        ("xp.nn.rope(cube.mT)", "rope: cannot make pairs"),
        ("xp.nn.rope(cube, picks)", "rope: an offset"),
        ("xp.nn.dropout(x, 1.5)", "dropout: p must"),
    ],
)
def test_refused_at_the_call(row, message):
    with pytest.raises(tn.Error, match=message):
        run(row, tn, on(None, arrays(5)))


@pytest.mark.parametrize(
    "row",
    [
        "xp.write_slice(x, square, position)",
        "xp.write_slice(x, square[:1], -position)",
        "xp.ravel_multi_index([picks - 1], 3)",
        "xp.unravel_index(picks, (1, 2))",
        "xp.assign(x, picks + 3, 0)",
        "xp.assign(row[:1], picks, 0)",
        "xp.unravel_index(picks, 1)",
        "xp.nn.cross_entropy(x[:3, :1], picks)",
    ],
)
def test_an_index_out_of_range_is_an_error_when_it_is_read(row):
    results = run(row, tn, on(None, arrays(5)))
    with pytest.raises(tn.Error, match="out of range"):
        tn.eval(results)
