"""Random numbers. They have PyTorch's distributions, but are not its streams."""

import math
from typing import Any, NamedTuple

import turnout as tn
from turnout import Tensor
from turnout.torch.lowerings.table import Number, Result, Results, Shape, aten, cast, expect, lowers

_SIGNIFICAND_BITS = {tn.bfloat16: 8, tn.float16: 11, tn.float32: 24, tn.float64: 53}


class Draw(NamedTuple):
    """What an operator that draws gets as the keyword `draw`."""

    seed: Tensor  # two random i64 numbers, which are new on each run
    number: int  # of the operator among those that share the seed

    def bits(self, shape: Shape) -> Tensor:
        first = cast(self.seed[0], tn.uint64) + (self.number << 44)
        counters = cast(tn.reshape(tn.arange(math.prod(shape)), shape), tn.uint64) + first
        return tn.random.philox(counters, cast(self.seed[1] & 0xFFFFFFFF, tn.uint32))

    def uniform(self, shape: Shape, dtype: tn.DType) -> Tensor:
        """In [0, 1), with no more bits than `dtype` holds, so that none rounds to 1."""
        expect(dtype in _SIGNIFICAND_BITS, f"it draws no {dtype.name}")
        count = _SIGNIFICAND_BITS[dtype]
        if dtype == tn.float64:
            return cast(cast(self.bits(shape) >> (64 - count), tn.int64), dtype) * 2.0**-count
        return cast(cast(self.bits(shape) >> (64 - count), tn.int32), tn.float32) * 2.0**-count

    def normal(self, shape: Shape, dtype: tn.DType) -> Tensor:
        """Box and Muller's transform."""
        expect(dtype in _SIGNIFICAND_BITS, f"it draws no {dtype.name}")
        pair = self.uniform((2, *shape), dtype if dtype == tn.float64 else tn.float32)
        return tn.sqrt(-2 * tn.log(1 - pair[0])) * tn.cos(2 * math.pi * pair[1])


@lowers(aten.rand.default, aten.rand_like.default)
def rand(out: Result, described: Any, *, draw: Draw) -> Tensor:
    return draw.uniform(out.shape, out.dtype)


@lowers(aten.uniform.default)
def uniform(out: Result, like: Tensor, low: float, high: float, *, draw: Draw) -> Tensor:
    return draw.uniform(out.shape, out.dtype) * (high - low) + low


@lowers(aten.randn.default, aten.randn_like.default)
def randn(out: Result, described: Any, *, draw: Draw) -> Tensor:
    return draw.normal(out.shape, out.dtype)


@lowers(aten.normal)
def normal(out: Result, mean: Any, deviation: Any, size: Any = None, *, draw: Draw) -> Tensor:
    return tn.add(draw.normal(out.shape, out.dtype) * deviation, mean)


@lowers(aten.normal_functional)
def normal_like(out: Result, like: Tensor, mean: float, deviation: float, *, draw: Draw) -> Tensor:
    return normal(out, mean, deviation, draw=draw)


@lowers(aten.bernoulli)
def bernoulli(out: Result, x: Tensor, chance: Any = None, *, draw: Draw) -> Tensor:
    dtype = tn.float64 if out.dtype == tn.float64 else tn.float32
    return draw.uniform(out.shape, dtype) < (x if chance is None else chance)


def _integers(out: Result, draw: Draw, low: Number, high: Number) -> Tensor:
    expect(high - low <= 2**32, "the remainder of 64 bits is biased for so wide a range")
    return tn.add(cast(draw.bits(out.shape) % cast(high - low, tn.uint64), tn.int64), low)


@lowers(aten.randint.default, aten.randint.low)
def randint(out: Result, *bounds_and_size: Any, draw: Draw) -> Tensor:
    return _integers(out, draw, *(0, *bounds_and_size)[-3:-1])


@lowers(aten.randint_like.default, aten.randint_like.low_dtype)
def randint_like(out: Result, like: Tensor, *bounds: Number, draw: Draw) -> Tensor:
    return _integers(out, draw, *(0, *bounds)[-2:])


@lowers(aten.rrelu_with_noise_functional)
def rrelu(
    outs: Results, x: Tensor, noise: Tensor, *settings: Any, draw: Draw
) -> tuple[Tensor, Tensor]:
    low, high, trains, generator = settings
    expect(generator is None, "it has a generator of its own")
    if not trains:
        return tn.where(x > 0, x, x * ((low + high) / 2)), noise
    slopes = tn.where(x > 0, 1, draw.uniform(x.shape, x.dtype) * (high - low) + low)
    return x * slopes, slopes


@lowers(aten.randperm.default)
def randperm(out: Result, count: Number, *, draw: Draw) -> Tensor:
    return tn.argsort(draw.bits(out.shape))
