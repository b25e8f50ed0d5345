"""Constant blocks and half weights on a GPU, at each count of rows that has a kernel of its own."""

import gguf
import numpy as np
import pytest
from test_gguf import BLOCKS, finish

import turnout as tn

COLUMNS = 150


@pytest.fixture
def gpu(device):
    if device == "cpu":
        pytest.skip("these kernels are for GPUs")
    return device


def weight_of(folder, name, depth):
    random = np.random.default_rng(0)
    if name not in BLOCKS:
        weight = tn.astype(tn.asarray(random.normal(size=(COLUMNS, depth))), getattr(tn, name))
        return weight, tn.astype(weight, tn.float32).numpy()
    kind = gguf.GGMLQuantizationType[name]
    elements, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = random.integers(256, size=(COLUMNS, depth // elements, size), dtype=np.uint8)
    for offset in BLOCKS[name]:
        scales = random.normal(0, 0.001, (*blocks.shape[:2], 1)).astype(np.float16)
        blocks[..., offset : offset + 2] = scales.view(np.uint8)
    if name == "MXFP4":
        blocks[..., 0] = random.integers(118, 124, blocks.shape[:2])
    writer = gguf.GGUFWriter(folder / "w.gguf", "test")
    writer.add_tensor("w", blocks.reshape(COLUMNS, -1), raw_dtype=kind)
    finish(writer)
    return tn.load_weights(folder / "w.gguf")["w"], gguf.dequantize(
        blocks.reshape(COLUMNS, -1), kind
    )


def normal(random, rows, depth):
    return random.normal(size=(rows, depth))


def in_eight_bits(random, rows, depth):
    """Rounding them for a product of bytes changes nothing."""
    codes = random.integers(-127, 128, (rows, depth // 32, 32))
    codes[..., 5], codes[..., 20] = 127, -127
    return (codes * 2.0 ** random.integers(-9, -5, (rows, depth // 32, 1))).reshape(rows, depth)


def check(folder, device, name, depth, dtype, precision, kernel, bounds, draw=normal):
    weight, values = weight_of(folder, name, depth)
    inputs = {"x": (dtype, ("rows", depth)), "y": (tn.float32, ("rows", COLUMNS))}

    def layer(x, y):
        return tn.astype(tn.nn.linear(x, weight), tn.float32) + y

    tn.compile(layer, folder / "f.plan", inputs=inputs, device=device, precision=precision)
    model, random = tn.load(folder / "f.plan", device), np.random.default_rng(1)
    for rows, bound in bounds.items():
        x = tn.astype(tn.asarray(draw(random, rows, depth)), dtype)
        y = random.normal(size=(rows, COLUMNS)).astype(np.float32)
        expected = tn.astype(x, tn.float64).numpy() @ values.T + y
        error = model.run({"x": x, "y": y})["output"].numpy() - expected
        assert np.abs(error).max() < bound * np.abs(expected).max(), rows
    used = [each.split(".")[1] for each in model.telemetry()["kernels"]]
    if used != [kernel] and precision == "fast":
        pytest.skip(f"the results are right, but without matrix units for this type, from {used}")
    assert used == [kernel]


@pytest.mark.parametrize("name", ["Q4_0", "Q4_K", "Q6_K", "IQ4_XS", "MXFP4"])
def test_panels(tmp_path, gpu, name):
    depth = 1280 if gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[name]][0] > 32 else 1120
    bounds = dict.fromkeys((1, 3, 11), 1e-6)
    check(tmp_path, gpu, name, depth, tn.float32, "accurate", "matmul_panels", bounds)


@pytest.mark.parametrize(
    ("name", "depth", "dtype", "kernel"),
    [
        ("Q4_K", 1280, tn.float32, "matmul_rounded_panels"),
        ("Q6_K", 512, tn.float32, "matmul_rounded_panels"),
        ("Q8_0", 1120, tn.float32, "matmul_rounded_panels"),
        ("float16", 1120, tn.float32, "matmul_rounded_columns"),
        ("bfloat16", 1280, tn.float32, "matmul_rounded_columns"),
        ("Q4_K", 1280, tn.float16, "matmul_matrix_panels"),
        ("Q5_0", 1120, tn.float16, "matmul_matrix_panels"),
    ],
)
def test_matrix_units(tmp_path, gpu, name, depth, dtype, kernel):
    few = 1e-6 if dtype == tn.float32 else 1e-3
    bounds = {1: few, 4: few, 33: 5e-3, 140: 5e-3}
    check(tmp_path, gpu, name, depth, dtype, "fast", kernel, bounds, in_eight_bits)


@pytest.mark.parametrize("name", sorted(set(BLOCKS) - {"MXFP4"}))
def test_a_few_rows_in_eight_bits(tmp_path, gpu, name):
    depth = 2816 if gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[name]][0] > 32 else 1120
    weight, values = weight_of(tmp_path, name, depth)
    inputs = {"x": (tn.float32, ("rows", depth))}
    model = tn.load(
        lambda x: tn.nn.linear(x, weight),
        inputs=inputs,
        dims={"rows": (1, 4)},
        device=gpu,
        precision="fast",
    )
    random = np.random.default_rng(1)
    for draw, rows, bound in [
        (in_eight_bits, 1, 1e-6),
        (in_eight_bits, 3, 1e-6),
        (normal, 1, 1e-2),
    ]:
        x = draw(random, rows, depth).astype(np.float32)
        expected = x.astype(np.float64) @ values.T
        error = np.abs(model.run({"x": x})["output"].numpy() - expected).max()
        assert error < bound * np.abs(expected).max()
    assert error > 1e-4 * np.abs(expected).max(), "nothing was rounded"
    x[0, 77] = np.nan
    assert np.isnan(model.run({"x": x})["output"].numpy()).all()


@pytest.mark.parametrize("rows", [2, 5, 8])
@pytest.mark.parametrize(("depth", "columns"), [(640, 96), (37, 5), (4100, 33), (8, 70)])
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_few_fixed_rows_share_their_weights(device, rows, depth, columns, dtype):
    random = np.random.default_rng(0)
    shapes = (rows, depth), (depth, columns), (rows, columns)
    x, weights, bias = (random.integers(-2, 3, shape).astype(dtype) for shape in shapes)
    model = tn.load(lambda x: x @ tn.asarray(weights) + bias, inputs={"x": x}, device=device)
    (found,) = model.run({"x": x}).values()
    np.testing.assert_array_equal(found.numpy(), x.astype("f") @ weights.astype("f") + bias)
