"""Every supported operator and its notable attributes, in one model for each family."""

from typing import NamedTuple

import numpy as np
from onnx_harness import Arrays, f32, i32, i64

random = np.random.default_rng(0)


def normal(*shape):
    return random.standard_normal(shape, np.float32)


class Family(NamedTuple):
    opset: int
    inputs: Arrays
    axes: dict[str, str]  # see onnx_harness.build
    text: str


FAMILIES = {
    "arithmetic": Family(
        20,
        {
            "x": normal(3, 7) * 2,
            "y": normal(7),
            "odd": f32([np.nan, np.inf, -np.inf, 0, 0.5, 1.5, -2.5]),
        },
        {"x": "n m", "y": "m", "odd": "m"},
        """
        Add(x, y)
        Sub(y, x)
        Mul(x, 3.0)
        Div(x, y)
        Neg(x)
        magnitude = Abs(x)
        Sign(x)
        Reciprocal(x)
        Floor(odd)
        Ceil(odd)
        Round(odd)
        Sqrt(x)
        Exp(x)
        Log(magnitude)
        Tanh(x)
        Erf(x)
        Sin(x)
        Cos(x)
        Atan(x)
        Sinh(x)
        Cosh(x)
        Asinh(x)
        bell = Sigmoid(x)
        Tan(bell)
        Asin(bell)
        Acos(bell)
        Atanh(bell)
        growth = Exp(magnitude)
        Acosh(growth)
        Mod<fmod=1>(x, y)
        Sigmoid(x)
        Pow(magnitude, y)
        Pow(x, 3)
        Min(x, y, odd)
        Max(x, odd)
        Max(x)
        Sum(x, y, x)
        Mean(x, y, x)
        IsNaN(odd)
        IsInf(odd)
        IsInf<detect_negative=0>(odd)
        IsInf<detect_positive=0>(odd)
        IsInf<detect_positive=0, detect_negative=0>(odd)
        Relu(x)
        LeakyRelu(x)
        LeakyRelu<alpha=1.5>(x)
        PRelu(x, y)
        Clip(x, -1.0, 0.5)
        Clip(x, "", 0.5)
        Clip(x, 1.0, -1.0)
        HardSigmoid(x)
        HardSigmoid<alpha=0.4, beta=0.25>(x)
        HardSwish(x)
        Gelu(x)
        Gelu<approximate="tanh">(x)
        """,
    ),
    "integers_and_logic": Family(
        19,
        {
            "a": i64([[-7, 7, -6, 0, 2**40 + 1], [5, -1, 1, 3, -2]]),
            "b": i64([3, -3, -3, 3, 7]),
            "small": i32([-3, 2, -1, 0, 5]),
            "x": f32([-1.7, 2.5, 0, 1e-3, 100.9]),
        },
        {"a": "n m", "b": "m", "small": "m", "x": "m"},
        """
        Div(a, b)
        Mod(a, b)
        Mod<fmod=1>(a, b)
        BitwiseAnd(a, b)
        BitwiseOr(a, b)
        BitwiseXor(a, b)
        BitwiseNot(a)
        word = Cast<to=13>(a)
        distance = Abs(b)
        count = Cast<to=13>(distance)
        BitShift<direction="LEFT">(word, count)
        BitShift<direction="RIGHT">(word, count)
        Sign(a)
        Abs(a)
        magnitude = Abs(small)
        Pow(small, magnitude)
        Pow(b, 5)
        Pow(x, magnitude)
        Clip(a, -2, 4)
        p = Less(a, b)
        q = Greater(a, 0)
        Equal(a, b)
        LessOrEqual(a, b)
        GreaterOrEqual(a, b)
        Not(p)
        And(p, q)
        Or(p, q)
        Xor(p, q)
        Where(p, a, b)
        Cast<to=1>(a)
        Cast<to=1>(p)
        Cast<to=6>(x)
        Cast<to=9>(x)
        Cast<to=10>(x)
        Cast<to=3, saturate=1>(small)
        CastLike(small, x)
        """,
    ),
    "shapes": Family(
        18,
        {"x": normal(2, 3, 5), "column": normal(3, 1)},
        {"x": "n _ m"},
        """
        Constant<value=float[2] {1.5, -2.0}>()
        Constant<value=bool[2] {1, 0}>()
        Constant<value=int8[2] {-3, 4}>()
        Constant<value_float=2.5>()
        Constant<value_int=-4>()
        Constant<value_floats=[1.0, 2.0]>()
        Constant<value_ints=[3, 4]>()
        shape = Shape(x)
        tail = Shape<start=-1>(x)
        Shape<start=1, end=9>(x)
        Shape<start=2, end=1>(x)
        count = Size(x)
        ConstantOfShape(shape)
        ConstantOfShape<value=int32[1] {7}>(tail)
        Range(0, count, 1)
        Range(count, 3, -4)
        Range(5, 2, 1)
        Range(0.5, 2.0, 0.25)
        Identity(x)
        kept, mask = Dropout(x, 0.5)
        Reshape(x, [0, -1])
        Reshape(x, [-1, 3, 0])
        computed = Concat<axis=0>(tail, [-1])
        Reshape(x, computed)
        Flatten(x)
        Flatten<axis=0>(x)
        Flatten<axis=3>(x)
        Flatten<axis=-1>(x)
        spaced = Unsqueeze(x, [-1, 1])
        Squeeze(spaced, [-1])
        Squeeze(spaced)
        Transpose(x)
        Transpose<perm=[1, 2, 0]>(x)
        Expand(column, shape)
        Expand(x, [2, 1, 1, 1])
        Tile(x, [2, 1, 3])
        Concat<axis=-1>(x, x, kept)
        first, second = Split<axis=1>(x, [1, 2])
        left, middle, right = Split<axis=-1, num_outputs=3>(x)
        """,
    ),
    "indexing": Family(
        19,
        {
            "x": normal(3, 4, 5),
            "picks": i64([[0, -1, 2], [1, 1, -3]]),
            "elements": random.integers(-4, 4, (2, 6, 5), np.int32),
            "tuples": random.integers(-4, 4, (3, 2, 1)),
            "fill": f32(2.5),
        },
        {"x": "n h w", "picks": "p _", "tuples": "n _ _"},
        """
        Slice(x, [1], [MAX])
        Slice(x, [-2, 1], [MAX, -1], [2, 1])
        Slice(x, [MIN], [100], [-1], [2])
        Slice(x, [MAX], [MIN], [1], [-1])
        Slice(x, [-2], [0], [2], [-2])
        Slice(x, [3], [1], [1])
        Slice(x, [1], [MAX], [1], [4000000000])
        rows = Shape<end=1>(x)
        Slice(x, [0], rows, [2])
        negated = Neg(rows)
        Slice(x, negated, [MAX], [2])
        Gather(x, picks)
        Gather<axis=-1>(x, picks)
        Gather<axis=1>(x, -1)
        GatherElements<axis=1>(x, elements)
        GatherND(x, picks)
        GatherND(x, [2, -1])
        GatherND<batch_dims=1>(x, tuples)
        Pad(x, [0, 1, 2, 1, 0, 3])
        Pad(x, [0, -1, 2, 0, 2, -3], 1.5)
        Pad(x, [2, 1], fill, [-1])
        Pad<mode="edge">(x, [0, 2, 1, 1, 0, 3])
        Pad<mode="reflect">(x, [0, 2, 1, 1, 0, 3])
        Pad<mode="wrap">(x, [0, 2, 1, 1, 0, 3])
        Trilu(x)
        Trilu(x, 2)
        Trilu<upper=0>(x, -1)
        """,
    ),
    "sizes_from_inputs": Family(
        18,
        {
            "x": normal(4, 3, 5),
            "starts": i64([-1, 1]),
            "ends": i64([-(2**63), 2**63 - 1]),
            "steps": i64([-2, 3]),
            "target": i64([0, -1, 3]),
            "sizes": i64([2, 1, 3, 1]),
            "pads": i64([1, 0, -2, 0, 2, 1]),
            "lengths": i64([1, 3]),
            "limit": i64(-7),
            "delta": i64(-2),
        },
        {"x": "n h w"},
        """
        Slice(x, starts, ends, [0, 2], steps)
        Reshape(x, target)
        Expand(x, sizes)
        ConstantOfShape(sizes)
        Pad(x, pads)
        first, second = Split(x, lengths)
        Range(2, limit, delta)
        """,
    ),
    "reductions": Family(
        18,
        {"x": normal(3, 5, 7), "ties": i32([[1, 4, 4, 1], [-2, -2, -2, -2], [0, 3, -5, 3]])},
        {"x": "n h w", "ties": "n m"},
        """
        ReduceSum(x)
        ReduceSum<keepdims=0>(x, [0, -1])
        ReduceSum<noop_with_empty_axes=1>(x)
        ReduceSum(ties, [1])
        ReduceMean(x, [1])
        ReduceMean<keepdims=0>(x)
        ReduceMax(x, [-1])
        ReduceMin<keepdims=0>(ties, [0])
        ReduceProd(x, [0])
        ReduceL2(x, [1, 2])
        ArgMax(x)
        ArgMax<axis=-1, keepdims=0>(ties)
        ArgMax<axis=1, select_last_index=1>(ties)
        ArgMin<axis=1>(ties)
        ArgMin<axis=1, select_last_index=1>(ties)
        CumSum(ties, 1)
        CumSum<exclusive=1>(x, 0)
        CumSum<reverse=1>(x, -2)
        Softmax(x)
        Softmax<axis=1>(x)
        LogSoftmax<axis=0>(x)
        GlobalAveragePool(x)
        GlobalMaxPool(x)
        """,
    ),
    "layers": Family(
        17,
        {
            "x": normal(2, 3, 5),
            "batched": normal(4, 1, 5, 2),
            "a": normal(3, 5),
            "b": normal(5, 7),
            "v": normal(5),
            "c": normal(7),
        },
        {"x": "n _ k", "a": "_ k", "b": "k m", "v": "k", "c": "m"},
        """
        MatMul(x, b)
        MatMul(x, batched)
        MatMul(x, v)
        MatMul(v, b)
        MatMul(v, v)
        Gemm(a, b)
        Gemm<alpha=0.5, beta=-2.0>(a, b, c)
        Gemm<transB=1>(a, a, 1.0)
        Gemm<transA=1, transB=1, beta=0.0>(b, a, 1.0)
        scale = Identity([0.5, 2.0, -1.0])
        BatchNormalization<epsilon=0.1, momentum=0.5>(x, scale, [1.0, 0, 3], scale, [0.1, 1, 4])
        LayerNormalization(x, v)
        y, mean, inverse = LayerNormalization<axis=1, epsilon=0.01>(x, a, a)
        """,
    ),
    "convolutions": Family(
        18,
        {
            "line": normal(2, 3, 11),
            "image": normal(2, 4, 7, 9),
            "volume": normal(1, 2, 4, 5, 3),
            "line_weights": normal(5, 3, 3),
            "weights": normal(6, 4, 3, 2),
            "grouped": normal(6, 2, 3, 3),
            "depthwise": normal(4, 1, 3, 3),
            "multiplied": normal(8, 1, 2, 2),
            "pointwise": normal(6, 4, 1, 1),
            "volume_weights": normal(3, 2, 2, 3, 2),
            "bias": normal(6),
        },
        {"line": "n _ t", "image": "n _ h w", "volume": "_ _ d _ _"},
        """
        Conv<strides=[2], pads=[2, 1], dilations=[2]>(line, line_weights)
        Conv<kernel_shape=[3, 2]>(image, weights, bias)
        Conv<strides=[2, 3], pads=[1, 0, 2, 1]>(image, weights)
        Conv<auto_pad="SAME_UPPER", strides=[2, 2]>(image, weights)
        Conv<auto_pad="SAME_LOWER">(image, weights)
        Conv<auto_pad="VALID", dilations=[2, 3]>(image, weights)
        Conv<group=2, pads=[1, 1, 1, 1]>(image, grouped, bias)
        Conv<group=4, pads=[1, 1, 1, 1], strides=[2, 2]>(image, depthwise)
        Conv<group=4>(image, multiplied)
        Conv<strides=[2, 2]>(image, pointwise, bias)
        Conv<pads=[1, 0, 1, 0, 1, 0]>(volume, volume_weights)
        """,
    ),
    "pools": Family(
        19,
        {"line": normal(2, 3, 8), "image": normal(2, 3, 7, 10), "volume": normal(1, 2, 4, 5, 3)},
        {"line": "n c t", "image": "n c h w"},
        """
        MaxPool<kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1]>(image)
        MaxPool<kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1>(image)
        MaxPool<kernel_shape=[2, 2], dilations=[2, 3]>(image)
        MaxPool<kernel_shape=[2, 3], strides=[2, 2], auto_pad="SAME_LOWER">(image)
        MaxPool<kernel_shape=[2], strides=[3], pads=[1, 1], ceil_mode=1>(line)
        MaxPool<kernel_shape=[2, 2, 2]>(volume)
        AveragePool<kernel_shape=[2, 2], strides=[2, 2]>(image)
        AveragePool<kernel_shape=[3, 3], pads=[1, 2, 0, 1]>(image)
        AveragePool<kernel_shape=[3, 3], pads=[1, 2, 0, 1], count_include_pad=1>(image)
        AveragePool<kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1>(image)
        AveragePool<kernel_shape=[3, 3], strides=[2, 2], auto_pad="SAME_UPPER">(image)
        AveragePool<kernel_shape=[3], dilations=[2], pads=[1, 2]>(line)
        AveragePool<kernel_shape=[3],strides=[2],pads=[1,1],ceil_mode=1,count_include_pad=1>(line)
        """,
    ),
    "opset_9": Family(
        9,
        {"x": normal(2, 1, 4, 6)},
        {"x": "n _ h w"},
        """
        Clip<min=-0.5, max=0.25>(x)
        Clip<max=0.25>(x)
        Slice<starts=[1, -3], ends=[1000, -1], axes=[2, 3]>(x)
        Pad<pads=[0, 0, 1, 2, 0, 0, 2, 1], value=1.5>(x)
        Squeeze<axes=[1]>(x)
        Unsqueeze<axes=[0, 3]>(x)
        first, second = Split<axis=3>(x)
        left, right = Split<axis=2, split=[3, 1]>(x)
        ReduceSum<axes=[2], keepdims=0>(x)
        ReduceMean<axes=[0, 3]>(x)
        Softmax(x)
        LogSoftmax<axis=2>(x)
        Dropout<ratio=0.3>(x)
        """,
    ),
}
