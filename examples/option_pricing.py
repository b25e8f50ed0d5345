"""Prices a European call by Monte Carlo. The time loop and its random numbers are one kernel."""

import argparse
import math

import turnout as tn

SPOT, STRIKE, RATE, VOLATILITY = 100.0, 100.0, 0.05, 0.2
STEPS, STEP_YEARS = 256, 1 / 252
YEARS = STEPS * STEP_YEARS
DRIFT, SPREAD = (RATE - VOLATILITY**2 / 2) * STEP_YEARS, VOLATILITY * math.sqrt(STEP_YEARS)


def price(spots: tn.Tensor) -> tn.Tensor:
    """With a path for each of `spots`."""

    def step(prices: tn.Tensor, _: None) -> tuple[tn.Tensor, None]:
        return prices * tn.exp(DRIFT + SPREAD * tn.random.standard_normal(prices.shape)), None

    last, _ = tn.scan(step, spots, None, length=STEPS)
    return math.exp(-RATE * YEARS) * tn.mean(tn.maximum(last - STRIKE, 0))


def exact_price() -> float:
    """Black and Scholes's formula."""
    deviation = VOLATILITY * math.sqrt(YEARS)
    upper = (math.log(SPOT / STRIKE) + RATE * YEARS) / deviation + deviation / 2
    above, paid = (math.erfc(-d / math.sqrt(2)) / 2 for d in (upper, upper - deviation))
    return SPOT * above - STRIKE * math.exp(-RATE * YEARS) * paid


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--paths", type=int, default=250_000)
    parser.add_argument("--device", help="cpu, vulkan or cuda")
    options = parser.parse_args()
    estimate = price(tn.full(options.paths, SPOT, device=options.device))
    print(f"estimate: {estimate:.3f}, exact: {exact_price():.3f}")
