"""What the backend suite lacks for the operators on arrays: symbolic sizes, constant operands,
older opsets and rarer attributes. One model for each family."""

import numpy as np
from onnx_harness import f32, i32, i64
from operator_cases import Family

random = np.random.default_rng(1)


def normal(*shape):
    return random.standard_normal(shape, np.float32)


def integers(low, high, *shape):
    return random.integers(low, high, shape)


def corners(count, size):
    low = random.uniform(-1, size * 0.6, (count, 2))
    return f32(np.hstack([low, low + random.uniform(0.5, size * 0.6, (count, 2))]))


GRAMS = "ngram_counts=[0, 3, 9], pool_int64s=[3, 0, 2, 1, 2, 0, 1, 2, 2, 1, 0, 2, 0, 0, 1]"
COLUMNS = "ngram_indexes=[7, 1, 2, 3, 0, 5, 6, 4]"
WEIGHTS = "weights=[1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0]"
TRANSFORM = "coordinate_transformation_mode"

# These are compared with ONNX Runtime.
ARRAY_FAMILIES = {
    "transposed_convolutions": Family(
        18,
        {
            "line": normal(2, 4, 5),
            "long": normal(4, 3, 16),
            "short": normal(4, 1, 3),
            "bias": normal(3),
            "image": normal(2, 4, 3, 5),
            "square": normal(4, 3, 3, 2),
            "biases": normal(6),
            "volume": normal(1, 2, 2, 3, 2),
            "cube": normal(2, 2, 2, 3, 1),
        },
        {"line": "n _ t", "image": "n _ h t", "volume": "_ _ n h _"},
        """
        ConvTranspose<strides=[8], pads=[4, 4]>(line, long, bias)
        ConvTranspose<strides=[3], pads=[17, 1], output_padding=[2]>(line, long, bias)
        ConvTranspose<strides=[2], pads=[1, 1], output_padding=[1], group=4>(line, short)
        ConvTranspose<strides=[5], dilations=[3]>(line, short)
        ConvTranspose<strides=[2], auto_pad="SAME_LOWER">(line, short)
        ConvTranspose<strides=[2, 1], dilations=[2, 3], pads=[1, 0, 2, 4], group=2>(image, square,
            biases)
        ConvTranspose<strides=[2, 2], output_shape=[6, 9]>(image, square, bias)
        ConvTranspose<strides=[2, 2, 3]>(volume, cube)
        """,
    ),
    "resizing": Family(
        19,
        {"x": normal(2, 3, 6, 10), "like": normal(9, 4), "scales": f32([1.5, 0.6])},
        {"x": "n _ h w", "like": "p q"},
        f"""
        size = Shape(like)
        Resize<{TRANSFORM}="asymmetric", nearest_mode="floor">(x, "", [1.0, 1.0, 2.0, 3.0])
        Resize<{TRANSFORM}="asymmetric", nearest_mode="floor">(x, "", [1.0, 1.0, 0.33333334, 0.7])
        Resize<axes=[2, 3], nearest_mode="round_prefer_ceil">(x, "", "", [12, 5])
        Resize<axes=[2, 3]>(x, "", scales)
        Resize<mode="linear">(x, "", [1.0, 1.0, 1.5, 0.5])
        Resize<mode="linear", axes=[3, 2], {TRANSFORM}="align_corners">(x, "", "", size)
        Resize<mode="linear", axes=[2, 3], {TRANSFORM}="pytorch_half_pixel">(x, "", "", [1, 7])
        Resize<mode="linear", axes=[2, 3], {TRANSFORM}="half_pixel_symmetric">(x, "", scales)
        Resize<mode="cubic", axes=[2, 3], exclude_outside=1, cubic_coeff_a=-0.5>(x, "", "", size)
        Resize<mode="linear", axes=[2, 3], antialias=1, exclude_outside=1>(x, "", "", size)
        Resize<mode="linear", axes=[2, 3], keep_aspect_ratio_policy="not_larger">(x, "", "", [3, 8])
        Resize<mode="linear", {TRANSFORM}="tf_crop_and_resize", extrapolation_value=9.0>(x,
            [0.0, 0.0, 0.2, -0.3, 1.0, 1.0, 0.9, 0.8], "", [2, 3, 4, 5])
        """,
    ),
    "resizing_in_opset_10": Family(
        10,
        {"x": normal(1, 2, 5, 7)},
        {"x": "_ _ h w"},
        """
        Resize(x, [1.0, 1.0, 0.6, 2.5])
        Resize<mode="linear">(x, [1.0, 1.0, 2.0, 0.5])
        """,
    ),
    "opset_9": Family(
        9,
        {
            "x": normal(1, 2, 5, 7),
            "rows": normal(3, 4),
            "at": i64([[2, 0, 1, 2]]),
            "new": normal(1, 4),
        },
        {"x": "_ _ h w", "rows": "n m", "at": "_ m", "new": "_ m"},
        """
        Upsample(x, [1.0, 1.0, 2.0, 1.5])
        Scatter(rows, at, new)
        values, places = TopK<k=2>(rows)
        Hardmax<axis=2>(x)
        """,
    ),
    "scatters": Family(
        18,
        {
            "x": normal(4, 3),
            "rows": i64([[-1], [0]]),
            "twice": i64([[1], [-3]]),
            "at": i32([[0, 0], [2, -1]]),
            "new": normal(2, 3),
            "few": normal(2, 2),
        },
        {"x": "n m", "rows": "k _", "twice": "k _", "at": "k j", "new": "l m", "few": "k j"},
        """
        ScatterND(x, rows, new)
        ScatterND<reduction="add">(x, twice, new)
        ScatterND<reduction="min">(x, twice, new)
        ScatterElements(x, at, few)
        ScatterElements<axis=1, reduction="mul">(x, at, few)
        ScatterElements<axis=-1, reduction="max">(x, at, few)
        """,
    ),
    "selection": Family(
        18,
        {
            "x": f32(integers(-9, 9, 3, 37)),
            "wide": integers(-3, 3, 21) * 2**31 + integers(0, 2, 21),
            "rows": f32(integers(0, 2, 11, 3)),
            "mask": np.array([True, False, True]),
            "zeros": f32([0, 0]),
            "k": i64([30]),
        },
        {"x": "n m", "wide": "l", "rows": "r c", "mask": "n", "zeros": "z"},
        """
        NonZero(rows)
        NonZero(zeros)
        Compress<axis=0>(x, mask)
        best, best_at = TopK(x, [3])
        least, least_at = TopK<largest=0>(x, [12])
        most, most_at = TopK(x, k)
        long, long_at = TopK(wide, [21])
        kinds, firsts, inverse, counts = Unique<axis=0, sorted=0>(rows)
        """,
    ),
    "reductions": Family(
        18,
        {
            "x": normal(3, 5),
            "whole": i32(integers(-4, 4, 3, 5)),
            "large": f32([1000, 999, -np.inf]),
        },
        {"x": "n m", "whole": "n m", "large": "n"},
        """
        CumSum<exclusive=1, reverse=1>(x, 1)
        CumSum(whole, 0)
        ReduceL1(whole, [1])
        squares = ReduceSumSquare<keepdims=0>(x, [0])
        ReduceLogSum(squares)
        ReduceLogSumExp(x, [1])
        ReduceLogSumExp(large)
        Hardmax<axis=0>(x)
        """,
    ),
    "pooling": Family(
        18,
        {
            "x": normal(2, 3, 6, 5),
            "columns": normal(2, 8, 12),
            "longer": normal(2, 6, 12),
            "widest": normal(1, 17, 12),
        },
        {"x": "n _ h w", "columns": "n _ l"},
        """
        y, at = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(x)
        MaxUnpool<kernel_shape=[2, 2], strides=[2, 2]>(y, at, [2, 3, 6, 5])
        z, by_columns = MaxPool<kernel_shape=[3, 2], pads=[1, 0, 1, 1], dilations=[1, 2],
            storage_order=1>(x)
        LpPool<kernel_shape=[2, 3], pads=[1, 1, 0, 1], p=3>(x)
        GlobalLpPool(x)
        Col2Im<strides=[1, 2], pads=[0, 1, 0, 0], dilations=[2, 1]>(columns, [6, 5], [2, 2])
        Col2Im<strides=[3, 2], pads=[1, 0, 1, 1]>(columns, [10, 6], [2, 2])
        Col2Im<strides=[2, 1]>(longer, [8, 5], [3, 2])
        Col2Im(widest, [1, 28], [1, 17])
        """,
    ),
    "rearranging": Family(
        19,
        {
            "x": normal(2, 8, 4, 6),
            "rows": normal(3, 5),
            "lengths": i64([5, 1, 3]),
            "classes": i64([-1, 0, 7]),
            "pads": i64([-1, 2, 2, -1]),
        },
        {"x": "b _ h w", "rows": "n m", "lengths": "n", "classes": "n"},
        """
        DepthToSpace<blocksize=2>(x)
        DepthToSpace<blocksize=2, mode="CRD">(x)
        SpaceToDepth<blocksize=2>(x)
        CenterCropPad<axes=[2, 3]>(x, [7, 3])
        ReverseSequence<batch_axis=0, time_axis=1>(rows, lengths)
        EyeLike<k=-1, dtype=7>(rows)
        OneHot<axis=0>(classes, 4, [-1.0, 2.0])
        Pad(rows, pads, 3.0)
        Pad<mode="edge">(rows, pads)
        """,
    ),
    "warping": Family(
        20,
        {
            "x": normal(2, 3, 4, 5),
            "grid": normal(2, 3, 6, 2) * 1.5,
            "theta": normal(2, 2, 3),
        },
        {"x": "n _ h w", "grid": "n p q _", "theta": "n _ _"},
        """
        size = Shape(x)
        AffineGrid(theta, size)
        GridSample(x, grid)
        GridSample<padding_mode="border", align_corners=1>(x, grid)
        GridSample<mode="nearest", padding_mode="reflection">(x, grid)
        GridSample<mode="cubic", padding_mode="reflection", align_corners=1>(x, grid)
        """,
    ),
    "detection": Family(
        16,
        {
            "x": normal(2, 3, 9, 8),
            "regions": corners(4, 16),
            "images": i64([1, 0, 0, 1]),
            "numbered": f32([[1, 0, 1, 12, 9], [0, 5, 5, 5, 30], [0, 20, 2, 24, 6]]),
            "boxes": corners(60, 4).reshape(2, 30, 4),
            "scores": normal(2, 3, 30),
        },
        {"x": "n _ h w", "regions": "r _", "images": "r", "boxes": "n b _", "scores": "n c b"},
        """
        RoiAlign<output_height=2, output_width=3, spatial_scale=0.5>(x, regions, images)
        RoiAlign<mode="max", sampling_ratio=2, output_height=2>(x, regions, images)
        MaxRoiPool<pooled_shape=[2, 4], spatial_scale=0.5>(x, numbered)
        NonMaxSuppression(boxes, scores, [MAX], [0.3], [0.1])
        NonMaxSuppression<center_point_box=1>(boxes, scores, [4], [0.5])
        NonMaxSuppression(boxes, scores, [4], [0.5], [99.0])
        """,
    ),
    "algebra": Family(
        18,
        {
            "a": normal(2, 3, 4, 5),
            "b": normal(2, 3, 6, 5),
            "square": normal(3, 4, 4),
            "singular": f32([[0, 1, 2], [0, 3, 4], [0, 5, 6]]),
            "primes": normal(17, 19),
        },
        {"a": "n h q d", "b": "m h k e", "square": "h q q"},
        """
        Einsum<equation="bhqd, bhkd -> bhqk">(a, b)
        Einsum<equation="...ij,...kj">(a, b)
        Einsum<equation="hii->h">(square)
        Einsum<equation="bhqd,hij,xy->bqdijy">(a, square, primes)
        Det(square)
        Det(singular)
        """,
    ),
    "signals": Family(
        17,
        {"real": normal(2, 22, 1) / 4, "pairs": normal(1, 7, 3, 2), "window": normal(8)},
        {"real": "n t _", "pairs": "_ p q _"},
        """
        DFT<onesided=1>(real)
        DFT<axis=2, inverse=1>(pairs, 5)
        STFT(real, 3, window)
        STFT<onesided=0>(real, 5, "", 6)
        HannWindow<periodic=0>(9)
        HammingWindow(9)
        BlackmanWindow(9)
        MelWeightMatrix(5, 64, 8000, 20.0, 3800.0)
        """,
    ),
    "text": Family(
        18,
        {"tokens": integers(0, 4, 3, 40)},
        {"tokens": "n t"},
        f"""
        TfIdfVectorizer<mode="TF", min_gram_length=1, max_gram_length=3, max_skip_count=2, {GRAMS},
            {COLUMNS}>(tokens)
        TfIdfVectorizer<mode="IDF", min_gram_length=2, max_gram_length=2, max_skip_count=0,
            {GRAMS}, {COLUMNS}, {WEIGHTS}>(tokens)
        """,
    ),
}

# ONNX Runtime lacks these, so they are compared with the reference of the onnx package.
NEWER_FAMILIES = {
    "opset_29": Family(
        29,
        {
            "x": normal(3, 11),
            "steep": normal(3, 11) * 300,
            "whole": i64([-7, 2, 5]),
            "twice": i64([0, 0, 2]),
        },
        {"x": "n m", "steep": "n m", "whole": "n", "twice": "n"},
        """
        powers = Expm1(x)
        Log1p(powers)
        BitCast<to=6>(x)
        Mod(x, -0.75)
        CumProd<exclusive=1>(x, 1)
        LogCumSumExp<axis=1>(steep)
        ScatterElements<reduction="mean">(whole, twice, [-3, 2, 2])
        """,
    ),
    "deformable_convolution": Family(
        19,
        {
            "x": normal(2, 4, 5, 4),
            "w": normal(6, 2, 2, 3),
            "offsets": normal(2, 24, 3, 2),
            "bias": normal(6),
            "mask": normal(2, 12, 3, 2),
        },
        {"x": "n _ h w", "offsets": "n _ p q", "mask": "n _ p q"},
        """
        DeformConv<group=2, offset_group=2, strides=[2, 1], pads=[1, 0, 0, 0]>(x, w, offsets, bias,
            mask)
        """,
    ),
}
