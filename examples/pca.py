"""Finds principal components by power iteration on a block of vectors."""

import argparse

import numpy as np
from numpy.typing import NDArray

import turnout as tn

ROUNDS, POWERS = 8, 3


def components(data: tn.Tensor, start: tn.Tensor) -> tuple[tn.Tensor, tn.Tensor]:
    """The largest variances, and their directions, as many as `start` has columns."""
    covariance = tn.cov(data, rowvar=False)
    total = tn.linalg.trace(covariance)
    basis = start
    for _ in range(ROUNDS):
        for _ in range(POWERS):
            basis = covariance @ basis / total  # the division is the product's epilogue
        # Without this, every column would drift to the first component.
        basis = tn.linalg.qr(basis).Q
    return tn.sum(basis * (covariance @ basis), axis=0), basis


def simulate(rows: int, features: int, count: int) -> tuple[NDArray[np.float32], ...]:
    """Data with `count` strong directions, a starting basis, and the true variances."""
    random = np.random.default_rng(0)
    deviations = 2 * 1.1 ** np.arange(count, 0, -1)
    directions = np.linalg.qr(random.normal(size=(features, count))).Q
    signal = random.normal(size=(rows, count)) * deviations @ directions.T
    data = signal + random.normal(size=(rows, features))
    start = random.normal(size=(features, count))
    return tuple(each.astype(np.float32) for each in (data, start, deviations**2 + 1))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000)
    parser.add_argument("--device", help="cpu, vulkan or cuda")
    options = parser.parse_args()
    data, start, truth = simulate(options.rows, 512, 8)
    variances, _ = components(tn.asarray(data, device=options.device), tn.asarray(start))
    print(f"variances: {variances.numpy().round(1)}\ntrue ones: {truth.round(1)}")
