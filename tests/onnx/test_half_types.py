"""Each operator on f16 and bf16 gives what it gives on f32, rounded once."""

import numpy as np
import onnx
import pytest
from array_cases import ARRAY_FAMILIES, NEWER_FAMILIES
from network_cases import MS, NETWORK_FAMILIES
from onnx_harness import build, f32, i64
from operator_cases import FAMILIES, Family

import turnout as tn

random = np.random.default_rng(3)


def normal(*shape):
    return random.standard_normal(shape, np.float32)


# Long sums, steps on the way that f16 cannot hold, and attributes that it cannot spell.
DEMANDING = {
    "sums": Family(
        18,
        {
            "long": normal(2, 3, 3000) + 1,
            "large": normal(2, 3, 40) * 300,
            "near_one": 1 + normal(2, 300) / 50,
            "top": f32([60000, 1, 2048]),
            "step": f32([60000, 1e-3, 1]),
            "drop": f32([-60000, -1, -2048]),
        },
        {},
        """
        ReduceMean(long, [2])
        ReduceL1(long, [2])
        ReduceL2(large, [2])
        ReduceLogSum(long, [2])
        ReduceLogSumExp(large, [2])
        ReduceProd(near_one, [1])
        CumSum(long, 2)
        Softmax(long)
        LogSoftmax(long)
        GlobalAveragePool(long)
        GlobalLpPool(large)
        AveragePool<kernel_shape=[2500], pads=[9, 9]>(long)
        LpNormalization(large)
        MeanVarianceNormalization<axes=[2]>(large)
        LRN<size=3>(large)
        InstanceNormalization(large, [1.5, 2.5, 0.3], [0.1, 0.2, 0.3])
        LayerNormalization(large, [0.7], [0.1])
        Sum(top, step, drop)
        Mean(top, step, drop)""",
    ),
    "products": Family(
        18,
        {
            "a": normal(9, 70) * 200,
            "b": normal(70, 5) * 200,
            "c": normal(5) * 9,
            "u": normal(9, 70),
            "v": normal(70, 5),
            "w": normal(5, 6),
            "image": normal(1, 4, 9),
            "filters": normal(5, 4, 3),
        },
        {},
        f"""
        Gemm<alpha=0.0001, beta=0.3>(a, b, c)
        Gemm<alpha=0.00000001>(a, b)
        Gemm<beta=0.3333>(u, v, c)
        Einsum<equation="ij,jk,kl->il">(u, v, w)
        {MS}FusedMatMul<alpha=0.0001>(a, b)
        {MS}FusedGemm<activation="LeakyRelu", activation_alpha=0.0123>(u, v, c)
        {MS}FusedConv<activation="HardSigmoid", activation_params=[0.123, 0.456]>(image,
            filters)""",
    ),
    "recurrences": Family(
        14,
        {
            "x": normal(60, 2, 4),
            "w": normal(1, 12, 4) / 3,
            "r": normal(1, 12, 3) / 3,
            "b": normal(1, 24),
        },
        {},
        "y, h, c = LSTM<hidden_size=3, clip=1.234>(x, w, r, b)",
    ),
    "newer": Family(
        29,
        {
            "x": normal(6, 8),
            "y": normal(6, 8),
            "w": normal(2, 8, 4),
            "bias": normal(2, 4),
            "groups": random.integers(0, 2, (6, 1)),
            "line": normal(1, 5, 8),
            "taps": normal(5, 1, 3),
        },
        {},
        """
        Swish<alpha=1.234>(x)
        SwiGLU(x, y)
        GeGLU(x, y)
        GroupedMatMul(x, w, groups, bias)
        mixed, past = CausalConvWithState<activation="silu">(line, taps)
        o, s = LinearAttention<q_num_heads=2, kv_num_heads=2, update_rule="linear">(line, line,
            line)""",
    ),
    "optimizers": Family(
        18,
        {"step": i64(3000), "x": normal(40), "g": normal(40) / 1000, "h": normal(40) ** 2 / 1e5},
        {},
        """
        a, b = ai.onnx.preview.training.Adagrad<decay_factor=0.01>(0.1, step, x, g, h)
        c, d, e = ai.onnx.preview.training.Adam<norm_coefficient=0.001>(0.1, step, x, g, g, h)
        f, i = ai.onnx.preview.training.Momentum<alpha=0.9, beta=0.3, mode="nesterov",
            norm_coefficient=0.001>(0.1, step, x, g, h)""",
    ),
}

TABLES = {
    "basic": FAMILIES,
    "array": ARRAY_FAMILIES | NEWER_FAMILIES,
    "network": NETWORK_FAMILIES,
    "demanding": DEMANDING,
}
# ONNX says how quantization rounds, and these take f32 alone.
LEFT_OUT = ("quantization", "integer_products", "quantized_layers", "few_bits", "text")
CASES = {
    f"{table}-{name}": family
    for table, families in TABLES.items()
    for name, family in families.items()
    if name not in LEFT_OUT
}
# Their products take halves and store halves, so that matrix units serve.
TWO_STEPS = ("Attention", "ConvTranspose", "GroupQueryAttention", "MultiHeadAttention")
# By operator, the inputs that are f32 whatever the type of the data.
ALWAYS_F32 = {
    "BitCast": range(1),
    "MelWeightMatrix": range(5),
    "NonMaxSuppression": range(5),
    "Resize": range(1, 3),
    "Upsample": range(1, 2),
}


def rounded(array, half):
    return tn.astype(tn.astype(tn.asarray(array), half), tn.float32).numpy()


def apart(model, values, half, element_type):
    """Gives each node inputs of its own, so that no node sees the rounding of another."""
    nodes, inputs, constants = [], {}, []
    for number, given in enumerate(model.graph.node):
        node = onnx.NodeProto()
        node.CopyFrom(given)
        for position, name in enumerate(given.input):
            if not name:
                continue
            node.input[position] = own = f"{name}@{number}.{position}"
            if values[name].dtype != np.float32 or position in ALWAYS_F32.get(node.op_type, ()):
                constants.append(onnx.numpy_helper.from_array(values[name], own))
            else:
                inputs[own] = rounded(values[name], half)
        nodes.append(node)
    declared = [
        onnx.helper.make_tensor_value_info(name, element_type, array.shape)
        for name, array in inputs.items()
    ]
    graph = onnx.helper.make_graph(nodes, "g", declared, model.graph.output, constants)
    return onnx.helper.make_model(graph, ir_version=10, opset_imports=model.opset_import), inputs


def excess(found, exact, half, noise):
    """The largest error as a share of what one rounding, and `noise` of the largest, allow."""
    limits = tn.finfo(half)
    exact = np.where(np.isinf(rounded(exact, half)), rounded(exact, half), exact).astype(float)
    finite = np.isfinite(exact)
    if not np.array_equal(found[~finite], exact[~finite], equal_nan=True):
        return np.inf
    found, exact = found[finite], exact[finite]
    magnitude = np.maximum(np.abs(exact), limits.smallest_normal)
    spacing = 2.0 ** np.floor(np.log2(magnitude)) * limits.eps
    allowed = spacing / 2 + noise * np.abs(exact).max(initial=0)
    return np.nan_to_num(np.abs(found - exact) / allowed, nan=np.inf).max(initial=0)


@pytest.mark.parametrize("half", [tn.float16, tn.bfloat16], ids=["f16", "bf16"])
@pytest.mark.parametrize("name", CASES)
def test_each_operator_rounds_once(reference, monkeypatch, name, half):
    monkeypatch.setenv("TURNOUT_CACHE_DIR", str(reference.cache))
    opset, given, _, text = CASES[name]
    model = build(opset, given, {}, text)
    values = given | reference.run(model, given)
    values |= {each.name: onnx.numpy_helper.to_array(each) for each in model.graph.initializer}
    expected = reference.run(*apart(model, values, half, onnx.TensorProto.FLOAT))

    element_type = onnx.TensorProto.FLOAT16 if half == tn.float16 else onnx.TensorProto.BFLOAT16
    halved, inputs = apart(model, values, half, element_type)
    onnx.save(halved, reference.folder / "half.onnx")
    found = tn.load(reference.folder / "half.onnx", "cpu").run(
        {key: tn.astype(tn.asarray(array), half) for key, array in inputs.items()}
    )
    rounded_twice = {
        output for node in model.graph.node if node.op_type in TWO_STEPS for output in node.output
    }
    errors = {}
    for output, exact in expected.items():
        assert found[output].shape == exact.shape, output
        if found[output].dtype == half:
            noise = tn.finfo(half).eps if output in rounded_twice else 4e-6
            values = tn.astype(found[output], tn.float32).numpy()
            errors[output] = excess(values, exact, half, noise)
        else:
            np.testing.assert_allclose(found[output], exact, rtol=1e-5, atol=1e-5, err_msg=output)
    wrong = [f"{output} by {error:.2g}" for output, error in errors.items() if error > 1]
    assert not wrong, ", ".join(wrong)


@pytest.mark.parametrize(
    "variance",
    [
        "squares = Pow(centred, two)  variance = ReduceMean<axes = [1]>(squares)",
        "squares = Mul(centred, centred)  variance = ReduceMean<axes = [1]>(squares)",
        "total = ReduceSumSquare<axes = [1]>(centred)  variance = Div(total, count)",
    ],
)
def test_a_layer_norm_in_primitives_keeps_its_variance_in_f32(tmp_path, variance):
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 13]>
        norm (float16[rows, 96] x, float16 epsilon, float16 count) => (float16[rows, 96] y)
            <int64 two = {{2}}> {{
            mean = ReduceMean<axes = [1]>(x)
            centred = Sub(x, mean)
            {variance}
            padded = Add(variance, epsilon)
            deviation = Sqrt(padded)
            y = Div(centred, deviation)
        }}""")
    onnx.save(model, tmp_path / "norm.onnx")
    x = normal(3, 96).astype(np.float16)
    x[1, 5] = 30_000
    found = tn.load(tmp_path / "norm.onnx").run(
        {"x": x, "epsilon": np.float16(0), "count": np.float16(96)}
    )["y"]
    centred = x - x.mean(1, float, keepdims=True)
    np.testing.assert_allclose(found, centred / centred.std(1, keepdims=True), rtol=2e-3, atol=1e-3)
