"""Fits a Gaussian process by its marginal likelihood, with gradients through `eigh`."""

import argparse

import numpy as np

import turnout as tn

NOISE = 0.1
Parameters = dict[str, tn.Tensor]


def covariance(logs: Parameters, x: tn.Tensor, y: tn.Tensor) -> tn.Tensor:
    """Matern's kernel of order 3/2."""
    distance = tn.abs(x[:, None] - y) * (3**0.5 * tn.exp(-logs["length"]))
    return tn.exp(2 * logs["amplitude"] - distance) * (1 + distance)


def misfit(logs: Parameters, x: tn.Tensor, y: tn.Tensor) -> tn.Tensor:
    """The negative log-likelihood of each point, less a constant."""
    values, vectors = tn.linalg.eigh(covariance(logs, x, x))
    variances = values + tn.exp(2 * logs["noise"])
    return ((y @ vectors) ** 2 / variances + tn.log(variances)).mean() / 2


def predict(logs: Parameters, x: tn.Tensor, y: tn.Tensor, at: tn.Tensor) -> tn.Tensor:
    values, vectors = tn.linalg.eigh(covariance(logs, x, x))
    weights = vectors @ (y @ vectors / (values + tn.exp(2 * logs["noise"])))
    return covariance(logs, at, x) @ weights


def fit(device: str | None = None) -> tuple[float, float]:
    """The noise that it finds in samples of a sine, and how far its mean is from that sine."""
    rng = tn.random.default_rng(0)
    x = rng.uniform(0, 10, 120, np.float64, device=device)
    y = tn.sin(x) + rng.normal(0, NOISE, x.shape, x.dtype)
    tn.eval(x, y)

    logs = {name: tn.zeros_like(x[0]) for name in ("amplitude", "length", "noise")}
    optimizer = tn.optim.Adam(lr=0.1)
    gradient = tn.jit(tn.grad(misfit))
    for _ in range(150):
        logs = optimizer.step(logs, gradient(logs, x, y))

    at = tn.linspace(0.5, 9.5, 50, dtype=x.dtype)
    error = predict(logs, x, y, at) - tn.sin(at)
    return float(tn.exp(logs["noise"])), float(tn.sqrt((error**2).mean()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device")
    noise, error = fit(parser.parse_args().device)
    print(f"noise {noise:.3f} (truly {NOISE}); the mean is off by {error:.3f}")
