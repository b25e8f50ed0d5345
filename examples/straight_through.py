"""Learns weights that are rounded to integers, with a straight-through estimator.

Rounding has a slope of 0, so a plain gradient would never move them.
"""

import argparse
from collections.abc import Callable

import turnout as tn

Rounding = Callable[[tn.Tensor], tn.Tensor]
LIMIT = 3


def quantize(w: tn.Tensor) -> tn.Tensor:
    return w.round().clip(-LIMIT, LIMIT)


def by_stop_gradient(w: tn.Tensor) -> tn.Tensor:
    """The value of `quantize`, with the slope of the identity."""
    return w + tn.stop_gradient(quantize(w) - w)


# A rule can say more: here a weight beyond the limit gets no gradient.
by_rule = tn.custom_vjp(quantize)
by_rule.defvjp(
    lambda w: (quantize(w), tn.abs(w) < LIMIT + 0.5),
    lambda is_within, cotangent: (tn.where(is_within, cotangent, 0),),
)


def train(rounding: Rounding, device: str | None = None) -> float:
    """The share of the true weights that it finds exactly."""
    rng = tn.random.default_rng(0)
    x = rng.normal(0, 1, (512, 32), device=device)
    truth = rng.integers(-LIMIT, LIMIT, 32, endpoint=True).astype(tn.float32)
    y = x @ truth
    tn.eval(x, y)

    @tn.jit
    def step(w: tn.Tensor) -> tn.Tensor:
        gradient: tn.Tensor = tn.grad(lambda w: tn.nn.mse_loss(x @ rounding(w), y))(w)
        return w - 0.05 * gradient

    w = tn.zeros(32, device=device)
    for _ in range(100):
        w = step(w)
        tn.eval(w)
    return float((quantize(w) == truth).mean())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device")
    device = parser.parse_args().device
    ways: dict[str, Rounding] = {
        "plain": quantize,
        "stop_gradient": by_stop_gradient,
        "custom_vjp": by_rule,
    }
    for name, way in ways.items():
        print(f"{name}: {train(way, device):.0%} of the weights are right")
