"""Weights of few bits stay packed, and give what ONNX Runtime gives."""

import numpy as np
import onnx
import pytest
from ml_dtypes import int4, uint4
from network_cases import MS
from onnx_harness import assert_same, build, i32, i64, run_onnx_runtime

import turnout as tn

random = np.random.default_rng(0)


def normal(*shape, dtype=np.float32):
    return (random.standard_normal(shape) / 8).astype(dtype)


def codes(*shape, dtype=np.uint8, low=0, high=256):
    return random.integers(low, high, shape).astype(dtype)


def model_of(inputs, constants, text):
    axes = {name: "n" + " _" * (x.ndim - 1) for name, x in inputs.items() if x.ndim > 1}
    model = build(21, inputs, axes, text)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, k) for k, x in constants.items())
    return model


def few_bits(name, depth, columns, bits, block, zeros=None, dtype=np.float32, level=0):
    """A line of a model, and its constants."""
    blocks = -(-depth // block)
    constants = {
        f"{name}_codes": codes(columns, blocks, block * bits // 8),
        f"{name}_scales": normal(columns, blocks, dtype=dtype) / dtype(2**bits / 4),
    }
    if zeros == "packed":
        constants[f"{name}_zeros"] = codes(columns, -(-blocks * bits // 8))
    elif zeros == "real":
        constants[f"{name}_zeros"] = normal(columns, blocks, dtype=dtype) + 2 ** (bits - 1)
    attributes = f"K={depth}, N={columns}, bits={bits}, block_size={block}, accuracy_level={level}"
    return f"{name} = {MS}MatMulNBits<{attributes}>(x, {', '.join(constants)})", constants


def of_codebook(name, depth, columns, block, kind):
    count = depth * columns
    constants = {f"{name}_codes": codes(-(-count // 2)), f"{name}_max": normal(-(-count // block))}
    attributes = f"K={depth}, N={columns}, block_size={block}, quant_type={kind}"
    return f"{name} = {MS}MatMulBnb4<{attributes}>(x, {', '.join(constants)})", constants


def blocked(name, depth, columns, block, dtype, low, high):
    of_blocks = (depth // block, columns)
    constants = {
        f"{name}_codes": codes(depth, columns, dtype=dtype, low=low, high=high),
        f"{name}_scales": normal(*of_blocks) / np.float32((high - low) / 4),
        f"{name}_zeros": codes(*of_blocks, dtype=dtype, low=low, high=high),
    }
    weights = f"{name}_w = DequantizeLinear<axis=0, block_size={block}>({', '.join(constants)})"
    return f"{weights}\n{name} = MatMul(x, {name}_w)", constants


def joined(x, *parts):
    constants = {name: array for _, own in parts for name, array in own.items()}
    return model_of({"x": x}, constants, "\n".join(line for line, _ in parts))


def without_weights_as_outputs(model):
    for output in [each for each in model.graph.output if each.name.endswith("_w")]:
        model.graph.output.remove(output)
    return model


def test_each_kind_of_block_agrees_with_onnx_runtime(turnout):
    x = normal(3, 128)
    model = joined(
        x,
        few_bits("plain", 128, 37, 4, 32),
        few_bits("long", 128, 37, 4, 128, "packed"),
        few_bits("eight", 128, 37, 8, 64, "packed"),
        of_codebook("floats", 128, 37, 64, 0),
        of_codebook("quantiles", 128, 37, 256, 1),
        blocked("signed", 128, 37, 32, int4, -8, 8),
    )
    assert_same(turnout.run(model, {"x": x}), run_onnx_runtime(model, {"x": x}))


@pytest.mark.parametrize("shape", [(2, 3, 80), (1, 96), (75,)])
def test_depths_and_blocks_that_fill_no_whole_block(reference, shape):
    x, depth = normal(*shape), shape[-1]
    model = joined(
        x,
        few_bits("short", depth, 5, 4, 16, "packed"),
        few_bits("beyond", depth, 5, 4, 128),
        few_bits("two", depth, 5, 2, 32),
        few_bits("real", depth, 5, 4, 32, "real"),
        of_codebook("across_rows", depth, 5, 64, 1),
        of_codebook("halves", depth, 5, 16, 0),
    )
    assert_same(reference.run(model, {"x": x}), run_onnx_runtime(model, {"x": x}))


def test_blocks_serve_other_readers_than_products(turnout):
    inputs = {"x": normal(2, 64), "rows": i64([5, 0, 5])}
    constants = {"codes": codes(7, 64, dtype=np.int8, low=-128, high=128), "scales": normal(7, 2)}
    constants["scales"] /= 64
    text = """
        w = DequantizeLinear<axis=1, block_size=32>(codes, scales)
        Gemm<transB=1>(x, w)
        picked = Gather(w, rows)
        turned = Transpose(w)
        scores = MatMul(picked, turned)
        MatMul(scores, w)"""
    model = model_of(inputs, constants, text)
    assert_same(turnout.run(model, inputs), run_onnx_runtime(model, inputs))


def test_scales_of_f16(reference):
    x = normal(3, 64, dtype=np.float16)
    parts = [few_bits(f"y{z}", 64, 9, 4, 32, z, np.float16) for z in (None, "packed", "real")]
    found, expected = (
        run(joined(x, *parts), {"x": x}) for run in (reference.run, run_onnx_runtime)
    )
    for name, y in expected.items():
        assert found[name].dtype == np.float16
        np.testing.assert_allclose(found[name], y, atol=2**-10 * np.abs(y).max())


@pytest.mark.parametrize(
    "part",
    [
        few_bits("y", 1024, 2048, 4, 32, "packed"),
        few_bits("y", 1024, 2048, 4, 128),
        few_bits("y", 1024, 2048, 4, 32, dtype=np.float16),
        few_bits("y", 1024, 1024, 8, 128, "packed"),
        of_codebook("y", 1024, 2048, 64, 1),
        blocked("y", 1024, 2048, 64, uint4, 0, 16),
    ],
)
def test_a_plan_is_little_larger_than_its_model(reference, part):
    dtype = next(array.dtype for array in part[1].values() if array.dtype.kind == "f")
    model, plan = reference.folder / "model.onnx", reference.folder / "model.plan"
    onnx.save(without_weights_as_outputs(joined(np.zeros((1, 1024), dtype), part)), model)
    done = reference.command("compile", model, "--device", "cpu", "-o", plan)
    assert done.returncode == 0, done.stderr
    assert plan.stat().st_size <= 1.2 * model.stat().st_size


@pytest.mark.parametrize("bits", [4, 8])
def test_accuracy_level_4_admits_bytes_unless_a_bound_is_given(reference, monkeypatch, bits):
    x = normal(5, 256)
    line, constants = few_bits("y", 256, 64, bits, 64, "packed", level=4)
    exact = joined(x, (line.replace("level=4", "level=0"), constants))
    expected = run_onnx_runtime(exact, {"x": x})["y"]
    monkeypatch.setenv("TURNOUT_CACHE_DIR", str(reference.cache))

    def outcome(model, **options):
        onnx.save(model, reference.folder / "model.onnx")
        loaded = tn.load(reference.folder / "model.onnx", "cpu", **options)
        error = np.abs(np.asarray(loaded.run({"x": x})["y"]) - expected).max() / expected.max()
        return "cpu.matmul_blocks_i8" in loaded.telemetry()["kernels"], error

    rough = joined(x, (line, constants))
    for rounds, error in (outcome(exact), outcome(rough, max_ulps=64)):
        assert not rounds and error < 1e-5
    if not outcome(exact, precision="fast")[0]:
        pytest.skip("this processor multiplies no bytes")
    rounds, error = outcome(rough)
    assert rounds and error < 2e-2


@pytest.mark.parametrize("per_channel", [False, True])
def test_quantized_lstm_agrees_with_onnx_runtime(turnout, per_channel):
    inputs = {"x": 8 * normal(5, 1, 6)}
    of_scales = (2, 16) if per_channel else (2,)
    constants = {
        # Without VNNI, ONNX Runtime saturates sums of larger codes.
        "w": codes(2, 6, 16, dtype=np.int8, low=-64, high=64),
        "r": codes(2, 4, 16, dtype=np.int8, low=-64, high=64),
        "bias": normal(2, 32),
        "lengths": i32([5]),
        "first": normal(2, 1, 4),
        "w_scale": np.abs(normal(*of_scales)) / 8,
        "r_scale": np.abs(normal(*of_scales)) / 8,
        "zero": np.zeros(of_scales, np.int8),
    }
    text = f"""y, h, c = {MS}DynamicQuantizeLSTM<hidden_size=4, direction="bidirectional">(x, w, r,
        bias, lengths, first, "", "", w_scale, zero, r_scale, zero)"""
    model = model_of(inputs, constants, text)
    assert_same(turnout.run(model, inputs), run_onnx_runtime(model, inputs))


@pytest.mark.parametrize(
    ("part", "message"),
    [
        (few_bits("y", 32, 2, 4, 32, level=5), "accuracy_level is 5"),
        (few_bits("y", 64, 2, 4, 32), "expected size 64 on axis 1 of the input, found 32"),
        (of_codebook("y", 32, 2, 16, 2), "quant_type is 2"),
        ((of_codebook("y", 32, 4, 16, 1)[0], of_codebook("y", 32, 2, 16, 1)[1]), "64"),
    ],
)
def test_bad_operands_are_refused(reference, part, message):
    x = normal(2, 32)
    assert message in reference.refusal(joined(x, part), {"x": x})
