"""The three examples, beside NumPy and jitted JAX."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import turnout as tn
from examples import likelihood, option_pricing, pca
from examples.option_pricing import DRIFT, RATE, SPOT, SPREAD, STEPS, STRIKE, YEARS

from ..harness import Contest, Entry, by_norm
from ..peers.jax import on_jax
from ..settings import Settings
from .cases import evaluated


def montecarlo(device: str, settings: Settings) -> Iterator[Entry]:
    hardware = settings.hardware(device)
    spots = np.full(250_000 if hardware == "cpu" else 5_000_000, SPOT, np.float32)

    def with_numpy() -> Any:
        prices, random = spots.copy(), np.random.default_rng()
        for _ in range(STEPS):
            prices *= np.exp(DRIFT + SPREAD * random.standard_normal(len(spots), np.float32))
        return math.exp(-RATE * YEARS) * np.maximum(prices - STRIKE, 0).mean()

    def with_jax(spots: Any, seed: Any) -> Any:
        def step(prices: Any, key: Any) -> tuple[Any, None]:
            return prices * jnp.exp(
                DRIFT + SPREAD * jax.random.normal(key, spots.shape, spots.dtype)
            ), None

        last, _ = jax.lax.scan(step, spots, jax.random.split(jax.random.key(seed), STEPS))
        return math.exp(-RATE * YEARS) * jnp.maximum(last - STRIKE, 0).mean()

    peers = {"jax": on_jax(hardware, with_jax, spots, 0)} | (
        {"numpy": with_numpy} if hardware == "cpu" else {}
    )
    # The streams differ. A payoff's deviation is 1.41 times its mean, so the tolerance is five
    # deviations of the difference.
    ours = evaluated(tn.jit(option_pricing.price), tn.asarray(spots, device=device))
    yield Entry("montecarlo", lambda: Contest(ours, peers, 10 / math.sqrt(len(spots))))


def principal_components(device: str, settings: Settings) -> Iterator[Entry]:
    hardware = settings.hardware(device)

    def with_peer(xp: Any, data: Any, basis: Any) -> Any:
        centred = data - data.mean(axis=0)
        covariance = centred.T @ centred / (len(data) - 1)
        total = xp.trace(covariance)
        for _ in range(pca.ROUNDS):
            for _ in range(pca.POWERS):
                basis = covariance @ basis / total
            basis = xp.linalg.qr(basis)[0]
        return xp.sum(basis * (covariance @ basis), axis=0), basis

    arrays = pca.simulate(20_000 if hardware == "cpu" else 200_000, 512, 8)[:2]
    peers = {"jax": on_jax(hardware, functools.partial(with_peer, jnp), *arrays)}
    if hardware == "cpu":
        peers["numpy"] = functools.partial(with_peer, np, *arrays)
    ours = evaluated(tn.jit(pca.components), *(tn.asarray(x, device=device) for x in arrays))
    yield Entry("pca", lambda: Contest(ours, peers, 1e-4, lambda a, b: by_norm(a[0], b[0])))


def peer_loss(parameters: Any, rows: likelihood.Rows) -> Any:
    def row_loss(local: Any, basis: Any, sign: Any, weight: Any) -> Any:
        liability = local[0] * jnp.exp(-local[1]) + jnp.sum(local[2:] * basis)
        return -weight * jax.scipy.special.log_ndtr(sign * liability)

    def of_row(row: Any) -> Any:
        first, second, shared = jnp.split(parameters, [likelihood.DESIGN, 2 * likelihood.DESIGN])
        own = [
            jnp.sum(row.location * first, keepdims=True),
            jnp.sum(row.scale * second, keepdims=True),
        ]
        return row_loss(jnp.concatenate([*own, shared]), *row[2:])

    return jnp.sum(jax.vmap(of_row)(rows))


def peer_product(parameters: Any, vector: Any, rows: likelihood.Rows) -> Any:
    return jax.jvp(functools.partial(jax.grad(peer_loss), rows=rows), (parameters,), (vector,))[1]


def rowwise(device: str, settings: Settings) -> Iterator[Entry]:
    hardware = settings.hardware(device)
    truth, rows = likelihood.simulate(195_000, device)
    point, vector = (tn.asarray(each, device=device) for each in (truth / 2, truth[::-1].copy()))
    pairs: dict[str, tuple[Any, ...]] = {
        "gradient": (tn.grad(likelihood.loss), jax.grad(peer_loss), point),
        "hvp": (likelihood.hessian_product, peer_product, point, vector),
        "hessian": (likelihood.dense_hessian, jax.hessian(peer_loss), point),
    }
    for name, (ours, theirs, *arguments) in pairs.items():
        peers = {"jax": on_jax(hardware, theirs, *arguments, rows)}
        call = evaluated(tn.jit(ours), *arguments, rows)
        yield Entry(f"likelihood {name}", functools.partial(Contest, call, peers, 1e-9))
