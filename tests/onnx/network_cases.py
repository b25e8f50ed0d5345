"""What the backend suite lacks for the layers of networks: symbolic sizes, constant weights, older
opsets, rarer attributes and ONNX Runtime's own operators. One model for each family.

An input that `axes` does not list counts as a weight.
"""

import numpy as np
from onnx import TensorProto, helper
from onnx_harness import f32, i32, i64
from operator_cases import Family

int4, uint4 = map(helper.tensor_dtype_to_np_dtype, (TensorProto.INT4, TensorProto.UINT4))
random = np.random.default_rng(2)


def normal(*shape):
    return random.standard_normal(shape, np.float32)


def small(*shape):
    """Weights that keep a sum of products near 1."""
    return normal(*shape) / 3


def scales(*shape):
    return f32(random.uniform(0.01, 0.04, shape))


def u8(*shape):
    return random.integers(0, 256, shape, np.uint8)


def i8(*shape):
    # Without VNNI, ONNX Runtime saturates pairs of products of larger weights.
    return random.integers(-63, 64, shape, np.int8)


def rotations(positions, pairs):
    angles = normal(positions, pairs) * 2
    return {"cos": np.cos(angles), "sin": np.sin(angles)}


MS = "com.microsoft."
GROUPS = "num_heads=4, kv_num_heads=2"
CODED = {
    "s": f32(0.0213),
    "z": np.array(121, np.uint8),
    "t": f32(0.0371),
    "zi": np.array(-3, np.int8),
}

# These are compared with ONNX Runtime.
NETWORK_FAMILIES = {
    "activations": Family(
        22,
        {"x": normal(3, 7) * 3, "steep": normal(3, 7) * 40, "bias": normal(7)},
        {"x": "n _", "steep": "n m"},
        f"""
        Celu<alpha=0.7>(x)
        Elu<alpha=0.7>(steep)
        Selu(x)
        Mish(steep)
        Softplus(steep)
        Softsign(x)
        Shrink<lambd=1.5, bias=0.5>(x)
        ThresholdedRelu<alpha=0.3>(x)
        {MS}Gelu(x)
        {MS}BiasGelu(x, bias)
        {MS}FastGelu(x)
        {MS}FastGelu(steep, bias)
        {MS}QuickGelu(x)
        {MS}QuickGelu<alpha=1.0>(steep)
        """,
    ),
    "normalizations": Family(
        23,
        {"x": normal(2, 6, 3, 5) + 1, "g": normal(6), "b": normal(6), "row": normal(5)},
        {"x": "n _ h _"},
        """
        InstanceNormalization<epsilon=0.01>(x, g, b)
        GroupNormalization<num_groups=3>(x, g, b)
        LRN<size=3, alpha=0.5, beta=0.6, bias=1.5>(x)
        LpNormalization<axis=1, p=1>(x)
        LpNormalization<axis=2>(x)
        MeanVarianceNormalization(x)
        RMSNormalization(x, row)
        """,
    ),
    "older_layers": Family(
        8,
        {"x": normal(2, 3, 4), "g": normal(3, 4), "spread": scales(3, 4) * 40, "c": normal(3)},
        {"x": "n _ _"},
        """
        BatchNormalization<spatial=0>(x, g, g, g, spread)
        InstanceNormalization(x, c, c)
        Dropout<ratio=0.3>(x)
        Elu(x)
        """,
    ),
    "fused_normalizations": Family(
        17,
        {
            "x": normal(2, 3, 8),
            "skip": normal(2, 3, 8),
            "g": normal(8),
            "b": normal(8),
            "bias": normal(8),
            "ids": i32([[1, 9, 4], [0, 0, 7]]),
            "kinds": i32([[0, 0, 1], [0, 1, 1]]),
            "mask": i32([[1, 1, 1], [1, 1, 0]]),
            "places": i32([[2, 3, 4], [0, 1, 1]]),
            "words": normal(10, 8),
            "positions": normal(5, 8),
            "segments": normal(2, 8),
        },
        {"x": "n t _", "skip": "n t _"} | dict.fromkeys(["ids", "kinds", "mask", "places"], "n t"),
        f"""
        SimplifiedLayerNormalization<axis=-1, epsilon=0.01, stash_type=1>(x, g)
        {MS}SkipLayerNormalization(x, skip, g)
        a, , , a_sum = {MS}SkipLayerNormalization<epsilon=0.01>(x, skip, g, b, bias)
        {MS}SkipSimplifiedLayerNormalization(x, skip, g, bias)
        c, , , c_sum = {MS}SkipSimplifiedLayerNormalization<epsilon=0.01>(x, skip, g)
        d, d_count = {MS}EmbedLayerNormalization(ids, kinds, words, positions, segments, g, b, mask)
        e, e_count, e_sum = {MS}EmbedLayerNormalization(ids, "", words, positions, "", g, b, "",
            places)
        """,
    ),
    "fused_products": Family(
        17,
        {
            "x": normal(2, 3, 4),
            "w": small(5, 4),
            "y": normal(3, 2, 5),
            "rows": normal(3, 4),
            "bias": normal(5),
            "image": normal(2, 4, 3, 5),
            "filters": small(4, 4, 3, 3),
            "shift": normal(4),
        },
        {"x": "n t _", "y": "t n _", "rows": "t _", "image": "n _ t w"},
        f"""
        {MS}FusedMatMul<transB=1, alpha=0.5>(x, w)
        {MS}FusedMatMul<transA=1>(x, x)
        {MS}FusedMatMul<transA=1, transBatchA=1, transBatchB=1>(y, y)
        {MS}FusedGemm<transB=1, activation="Tanh">(rows, w, bias)
        {MS}FusedGemm<transB=1, activation="LeakyRelu", activation_alpha=0.2>(rows, w)
        {MS}FusedConv<activation="Relu", pads=[1, 1, 1, 1]>(image, filters, shift, image)
        {MS}FusedConv<activation="Clip", activation_params=[-0.5, 1.0]>(image, filters)
        {MS}FusedConv<activation="HardSigmoid", activation_params=[0.3, 0.4]>(image, filters)
        """,
    ),
    "recurrences": Family(
        14,
        {
            "x": normal(5, 3, 4),
            "lengths": i32([5, 2, 1]),
            "h": normal(2, 3, 2),
            "c": normal(2, 3, 2),
            **{"lw": small(2, 8, 4), "lr": small(2, 8, 2), "lb": small(2, 16), "p": small(2, 6)},
            **{"gw": small(1, 6, 4), "gr": small(1, 6, 2), "gb": small(1, 12)},
            **{"rw": small(1, 2, 4), "rr": small(1, 2, 2)},
            **{"bw": small(2, 6, 4), "br": small(2, 6, 2), "bb": small(2, 12)},
        },
        {"x": "t n _", "lengths": "n", "h": "_ n _", "c": "_ n _"},
        """
        a, a_h, a_c = LSTM<hidden_size=2, direction="bidirectional">(x, lw, lr, lb, lengths, h, c,
            p)
        b, b_h, b_c = LSTM<hidden_size=2, direction="bidirectional", input_forget=1, clip=0.6>(x,
            lw, lr)
        d, d_h = GRU<hidden_size=2, linear_before_reset=1>(x, gw, gr, gb, lengths)
        e, e_h = GRU<hidden_size=2, direction="reverse">(x, gw, gr, gb, lengths)
        f, f_h = RNN<hidden_size=2, activations=["LeakyRelu"], activation_alpha=[0.3]>(x, rw, rr)
        g, g_h = GRU<hidden_size=2, direction="bidirectional">(x, bw, br, bb, lengths, h)
        i, i_h = GRU<hidden_size=2, direction="bidirectional", linear_before_reset=1>(x, bw, br, bb)
        j, j_h = GRU<hidden_size=2, direction="bidirectional",
            activations=["Sigmoid", "Tanh", "Sigmoid", "Softsign"]>(x, bw, br, bb, lengths)
        """,
    ),
    "attention": Family(
        24,
        {
            "q": normal(2, 3, 32),
            "k": normal(2, 3, 16),
            "v": normal(2, 3, 16),
            "past": normal(2, 2, 4, 8),
            "bias": normal(3, 7),
            "places": i64([[0, 1, 2], [5, 3, 4]]),
            "update": normal(2, 2, 3, 8),
            "starts": i64([1, 0]),
            **rotations(6, 2),
        },
        dict.fromkeys("qkv", "n t _")
        | {"past": "n _ p _", "bias": "t all", "places": "n t", "update": "n _ t _", "starts": "n"},
        """
        Attention<q_num_heads=4, kv_num_heads=2, is_causal=1>(q, k, v)
        a, a_k, a_v = Attention<q_num_heads=4, kv_num_heads=2, softcap=2.0>(q, k, v, bias, past,
            past)
        RotaryEmbedding<num_heads=4, rotary_embedding_dim=4>(q, cos, sin, places)
        TensorScatter(past, update, starts)
        """,
    ),
    "fused_attention": Family(
        17,
        {
            "x": normal(2, 3, 8),
            "w": small(8, 24),
            "b": small(24),
            "lengths": i32([3, 2]),
            "mask": i32([[1, 1, 1], [0, 1, 1]]),
            "square": i32(np.tril(np.ones((2, 3, 3)))),
            "long_mask": i32([[1, 1, 1, 1, 1, 1, 1], [0, 0, 1, 1, 1, 1, 1]]),
            "cache": normal(2, 2, 2, 4, 4),
            "bias": normal(1, 2, 3, 3),
        },
        {
            "x": "n t _",
            "lengths": "n",
            "mask": "n t",
            "square": "n t t",
            "long_mask": "n all",
            "cache": "_ n _ p _",
            "bias": "_ _ t t",
        },
        f"""
        {MS}Attention<num_heads=2>(x, w, b, lengths)
        {MS}Attention<num_heads=2, scale=0.7, mask_filter_value=-2.0>(x, w, b, mask, "", bias)
        {MS}Attention<num_heads=2, qkv_hidden_sizes=[6, 6, 12]>(x, w, b, square)
        a, a_cache = {MS}Attention<num_heads=2, unidirectional=1>(x, w, b, long_mask, cache)
        """,
    ),
    "multi_head_attention": Family(
        17,
        {
            "q": normal(2, 3, 8),
            "k": normal(2, 5, 8),
            "v": normal(2, 5, 8),
            "b": small(24),
            "mask": i32([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]]),
            "lengths": i32([4, 2]),
            "bias": normal(2, 2, 3, 5),
            "keys": normal(2, 2, 4, 4),
            "values": normal(2, 2, 4, 4),
        },
        {"q": "n t _", "k": "n s _", "v": "n s _", "mask": "n s", "lengths": "n", "bias": "n _ t s"}
        | dict.fromkeys(["keys", "values"], "n _ p _"),
        f"""
        {MS}MultiHeadAttention<num_heads=2>(q, k, v, b, mask)
        {MS}MultiHeadAttention<num_heads=2, scale=1.0>(q, k, v, "", lengths, bias)
        {MS}MultiHeadAttention<num_heads=2>(q, keys, values, b)
        a, a_k, a_v = {MS}MultiHeadAttention<num_heads=2, unidirectional=1>(q, q, q, b, "", "",
            keys, values)
        """,
    ),
    "grouped_prompt": Family(
        17,
        {
            "q": normal(2, 4, 64),
            "k": normal(2, 4, 32),
            "v": normal(2, 4, 32),
            "qkv": normal(2, 4, 128),
            "none": normal(2, 2, 0, 16),
            "last": i32([3, 3]),
            "total": i32(4),
            "sinks": normal(4),
            **rotations(8, 8),
        },
        dict.fromkeys(["q", "k", "v", "qkv"], "n t _")
        | {"none": "n _ p _", "last": "n", "total": ""},
        f"""
        a, a_k, a_v = {MS}GroupQueryAttention<{GROUPS}>(q, k, v, none, none, last, total)
        b, b_k, b_v = {MS}GroupQueryAttention<{GROUPS}, do_rotary=1, local_window_size=2>(qkv, "",
            "", none, none, last, total, cos, sin)
        c, c_k, c_v = {MS}GroupQueryAttention<{GROUPS}, softcap=2.0>(q, k, v, none, none, last,
            total, "", "", "", "", sinks)
        """,
    ),
    "grouped_step": Family(
        17,
        {
            "q": normal(2, 1, 64),
            "k": normal(2, 1, 32),
            "v": normal(2, 1, 32),
            "keys": normal(2, 2, 5, 16),
            "values": normal(2, 2, 5, 16),
            "last": i32([5, 3]),
            "total": i32(6),
            "places": i64([[7], [1]]),
            "bias": normal(2, 1, 1, 6),
            **rotations(8, 8),
        },
        dict.fromkeys("qkv", "n t _")
        | dict.fromkeys(["keys", "values"], "n _ p _")
        | {"last": "n", "total": "", "places": "n t", "bias": "n _ t all"},
        f"""
        a, a_k, a_v = {MS}GroupQueryAttention<{GROUPS}, do_rotary=1, rotary_interleaved=1>(q, k, v,
            keys, values, last, total, cos, sin)
        b, b_k, b_v = {MS}GroupQueryAttention<{GROUPS}, do_rotary=1, scale=0.1>(q, k, v, keys,
            values, last, total, cos, sin, places, bias)
        c, c_k, c_v = {MS}GroupQueryAttention<{GROUPS}, local_window_size=3, smooth_softmax=1>(q,
            k, v, keys, values, last, total)
        """,
    ),
    "rotations": Family(
        17,
        {
            "x": normal(2, 3, 16),
            "heads": normal(2, 2, 3, 4),
            "places": i64([[0, 1, 2], [5, 3, 4]]),
            **rotations(6, 2),
        },
        {"x": "n t _", "heads": "n _ t _", "places": "n t"},
        f"""
        {MS}RotaryEmbedding(x, places, cos, sin)
        {MS}RotaryEmbedding<interleaved=1>(heads, places, cos, sin)
        {MS}RotaryEmbedding<num_heads=2, rotary_embedding_dim=4>(x, [2], cos, sin)
        """,
    ),
    "quantization": Family(
        21,
        {
            "x": normal(3, 10) * 2,
            "codes": i8(4, 10),
            "nibbles": random.integers(-8, 8, (4, 10)).astype(int4),
            "of_rows": scales(4),
            "of_columns": scales(10),
            "zeros": i8(10),
            "of_blocks": scales(4, 3),
            "wide": np.array(-70, np.int16),
            **CODED,
        },
        {"x": "n _"},
        f"""
        a = QuantizeLinear(x, s, z)
        DequantizeLinear(a, s, z)
        b = QuantizeLinear<axis=1>(x, of_columns, zeros)
        DequantizeLinear<axis=-1>(b, of_columns, zeros)
        DequantizeLinear<axis=0>(codes, of_rows)
        DequantizeLinear<axis=1, block_size=4>(nibbles, of_blocks)
        c, c_scale, c_zero = DynamicQuantizeLinear(x)
        d = {MS}QuantizeLinear(x, s, wide)
        {MS}DequantizeLinear(d, s, wide)
        """,
    ),
    "integer_products": Family(
        13,
        {
            "a": u8(2, 3, 9),
            "rows": u8(3, 9),
            "x": normal(2, 3, 9),
            "w": i8(9, 12),
            "unsigned": u8(9, 12),
            "zeros": i8(12) // 8,
            "of_columns": scales(12) / 8,
            "bias": normal(12),
            "sums": i32(normal(12) * 900),
            "image": u8(2, 4, 5, 6),
            "filters": i8(12, 2, 3, 3),
            "depthwise": u8(4, 1, 3, 3),
            **CODED,
        },
        {"a": "n t _", "rows": "t _", "x": "n t _", "image": "n _ h w"},
        f"""
        MatMulInteger(a, w, z, zeros)
        MatMulInteger(a, unsigned, z, z)
        QLinearMatMul(a, s, z, w, of_columns, zeros, t, z)
        ConvInteger<group=4, pads=[1, 1, 1, 1]>(image, depthwise, z, z)
        QLinearConv<group=2, pads=[1, 0, 1, 2], strides=[2, 1]>(image, s, z, filters, of_columns,
            zi, t, z, sums)
        {MS}MatMulIntegerToFloat(a, w, s, of_columns, z, zeros, bias)
        {MS}DynamicQuantizeMatMul(x, w, of_columns, zeros, bias)
        {MS}QGemm<alpha=0.5>(rows, s, z, w, of_columns, zeros, sums)
        {MS}QGemm<transA=1>(rows, s, z, rows, 0.004, z, "", t, z)
        {MS}QAttention<num_heads=2>(a, w, bias, s, of_columns, "", z, zeros)
        """,
    ),
    "quantized_layers": Family(
        13,
        {
            "a": u8(2, 3, 4, 5),
            "b": u8(2, 3, 4, 5),
            "row": u8(5),
            "signed": i8(2, 5),
            "nought": np.array(0, np.uint8),
            **CODED,
        },
        {"a": "n _ h _", "b": "n _ h _", "signed": "n m"},
        f"""
        {MS}QLinearAdd(a, s, z, row, t, z, 0.0437, z)
        {MS}QLinearMul(a, s, z, b, s, z, t, z)
        {MS}QLinearSigmoid(signed, t, zi, 0.0039, zi)
        {MS}QLinearLeakyRelu<alpha=0.3>(a, s, z, t, z)
        {MS}QLinearSoftmax<axis=1, opset=13>(a, s, z, 0.00390625, nought)
        {MS}QLinearAveragePool<kernel_shape=[2, 3], pads=[1, 0, 0, 1]>(a, s, z, t, z)
        {MS}QLinearGlobalAveragePool(a, s, z, 0.00737, z)
        {MS}QLinearGlobalAveragePool<channels_last=1>(a, s, z, 0.00737, z)
        {MS}QLinearConcat<axis=2>(t, z, a, s, z, b, t, z)
        less = Less(a, b)
        {MS}QLinearWhere(less, a, s, z, b, t, z, t, z)
        """,
    ),
    "few_bits": Family(
        21,
        {
            "x": small(2, 3, 40),
            "four": u8(6, 3, 8),
            "eight": u8(6, 3, 16),
            "of_blocks": scales(6, 3),
            "packed_zeros": u8(6, 2),
            "real_zeros": normal(6, 3) + 8,
            "bias": normal(6),
            "ids": i64([[5, 0, -2], [1, 1, 3]]),
            "table": u8(6, 24),
            "nibbles": random.integers(0, 16, (6, 40)).astype(uint4),
            "nibble_zeros": random.integers(0, 16, (6, 3)).astype(uint4),
        },
        {"x": "n t _", "ids": "n t"},
        f"""
        {MS}MatMulNBits<K=40, N=6, bits=4, block_size=16>(x, four, of_blocks)
        {MS}MatMulNBits<K=40, N=6, bits=4, block_size=16>(x, four, of_blocks, packed_zeros, "",
            bias)
        {MS}MatMulNBits<K=40, N=6, bits=4, block_size=16>(x, four, of_blocks, real_zeros)
        {MS}MatMulNBits<K=40, N=6, bits=8, block_size=16>(x, eight, of_blocks)
        {MS}GatherBlockQuantized<block_size=16>(table, ids, of_blocks)
        {MS}GatherBlockQuantized<block_size=16, bits=4>(table, ids, of_blocks, packed_zeros)
        {MS}GatherBlockQuantized<block_size=16>(nibbles, ids, of_blocks, nibble_zeros)
        {MS}GatherBlockQuantized<block_size=16, gather_axis=1>(nibbles, ids, of_blocks,
            nibble_zeros)
        """,
    ),
    "losses": Family(
        13,
        {"x": normal(3, 4, 2), "classes": i64([[0, 3], [2, 2], [1, 3]]), "weights": scales(4)},
        {"x": "n _ t", "classes": "n t"},
        """
        NegativeLogLikelihoodLoss<reduction="none">(x, classes, weights)
        loss, logarithms = SoftmaxCrossEntropyLoss<ignore_index=2>(x, classes, weights)
        """,
    ),
}
