"""Draws tokens on the device that holds the logits."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

import turnout as tn


@dataclass(frozen=True)
class Sampling:
    temperature: float = 0  # 0 takes the likeliest token
    top_k: int = 0  # 0 keeps all
    top_p: float = 1
    seed: int = 0

    def __post_init__(self) -> None:
        if not 0 <= self.temperature < math.inf:
            raise ValueError(f"temperature must be 0 or more, found {self.temperature}")
        if operator.index(self.top_k) < 0:
            raise ValueError(f"top_k must be 0 or more, found {self.top_k}")
        if not 0 < self.top_p <= 1:
            raise ValueError(f"top_p must be above 0 and at most 1, found {self.top_p}")
        if not 0 <= operator.index(self.seed) < 2**32:
            raise ValueError(f"seed must be from 0 to 2^32 - 1, found {self.seed}")


@tn.jit
def _draw(
    logits: tn.Tensor, temperature: tn.Tensor, seed: tn.Tensor, position: tn.Tensor
) -> tn.Tensor:
    """The largest logit after Gumbel noise is a draw from their softmax."""
    counters = position * logits.shape[1] + tn.arange(logits.shape[1])
    bits = tn.random.philox(tn.astype(counters, tn.uint64), seed)
    uniform = (tn.astype(bits >> 41, tn.float32) + 0.5) * 2.0**-23
    return tn.argmax(logits - temperature * tn.log(-tn.log(uniform)), axis=1)


@tn.jit
def _cut(
    logits: tn.Tensor, temperature: tn.Tensor, top_k: tn.Tensor, top_p: tn.Tensor
) -> tn.Tensor:
    """Keeps the `top_k` likeliest, and of those the fewest that have `top_p` of their weight."""
    ordered = tn.sort(logits, axis=1, descending=True)
    is_among = tn.arange(logits.shape[1]) < top_k
    weights = tn.exp((ordered - ordered[:, :1]) / tn.maximum(temperature, 1e-30))
    weights = tn.where(is_among, weights, 0)
    running = tn.cumulative_sum(weights, axis=1)
    is_needed = (running - weights < top_p * running[:, -1:]) | (top_p == 1)
    least = tn.min(tn.where(is_among & is_needed, ordered, ordered[:, :1]), axis=1, keepdims=True)
    return tn.where(logits < least, -tn.inf, logits)


def sample(logits: tn.Tensor, settings: Sequence[Sampling], positions: Sequence[int]) -> tn.Tensor:
    """A draw depends on its own row, seed and position alone."""

    def column(values: Sequence[float], dtype: type) -> tn.Tensor:
        return tn.asarray(np.array(values, dtype)[:, None])

    size = int(logits.shape[1])
    temperature = column([each.temperature for each in settings], np.float32)
    if any(each.temperature > 0 and (each.top_k or each.top_p < 1) for each in settings):
        top_k = column([min(each.top_k or size, size) for each in settings], np.int64)
        top_p = column([each.top_p for each in settings], np.float32)
        logits = _cut(logits, temperature, top_k, top_p)
    seeds = column([each.seed for each in settings], np.uint32)
    return _draw(logits, temperature, seeds, column(positions, np.int64))
