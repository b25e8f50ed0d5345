"""Fits a probit model with 44 parameters to 195,000 rows, by Newton's method.

A row's loss is a plain function of its 20 local coordinates. The transforms give every derivative.
"""

import argparse
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

import turnout as tn

DESIGN, SHARED = 13, 18
PARAMETERS = 2 * DESIGN + SHARED


class Rows(NamedTuple):
    location: tn.Tensor  # the design of the first coordinate
    scale: tn.Tensor  # and that of the second
    basis: tn.Tensor  # what the shared coordinates multiply
    sign: tn.Tensor  # 1 for a case, and -1 for a control
    weight: tn.Tensor


def row_loss(local: tn.Tensor, basis: tn.Tensor, sign: tn.Tensor, weight: tn.Tensor) -> tn.Tensor:
    liability = local[0] * tn.exp(-local[1]) + tn.sum(local[2:] * basis)
    return -weight * tn.log_ndtr(sign * liability)


def coordinates(parameters: tn.Tensor, location: tn.Tensor, scale: tn.Tensor) -> tn.Tensor:
    """P b for one row, where P is block-diagonal."""
    first = tn.sum(location * parameters[:DESIGN], keepdims=True)
    second = tn.sum(scale * parameters[DESIGN : 2 * DESIGN], keepdims=True)
    return tn.concat([first, second, parameters[2 * DESIGN :]])


def loss(parameters: tn.Tensor, rows: Rows) -> tn.Tensor:
    def of_row(row: Rows) -> tn.Tensor:
        return row_loss(coordinates(parameters, row.location, row.scale), *row[2:])

    return tn.sum(tn.vmap(of_row)(rows))


def hessian_product(parameters: tn.Tensor, vector: tn.Tensor, rows: Rows) -> tn.Tensor:
    product: tn.Tensor = tn.hvp(lambda b: loss(b, rows), parameters, vector)
    return product


def dense_hessian(parameters: tn.Tensor, rows: Rows) -> tn.Tensor:
    """The sum of P' H P, from each row's 20 by 20 Hessian."""

    def of_row(row: Rows) -> tn.Tensor:
        local = coordinates(parameters, row.location, row.scale)
        return tn.hessian(lambda x: row_loss(x, *row[2:]), local)

    def line_of_hp(i: int) -> tn.Tensor:
        line = curvature[:, i]
        return tn.concat(
            [line[:, :1] * rows.location, line[:, 1:2] * rows.scale, line[:, 2:]], axis=1
        )

    curvature = tn.vmap(of_row)(rows)
    upper = tn.concat([rows.location.T @ line_of_hp(0), rows.scale.T @ line_of_hp(1)])
    lower = tn.concat([upper[:, 2 * DESIGN :].T, tn.sum(curvature[:, 2:, 2:], axis=0)], axis=1)
    return tn.concat([upper, lower])


def simulate(count: int, device: str | None) -> tuple[NDArray[np.float64], Rows]:
    random = np.random.default_rng(0)
    truth = random.normal(size=PARAMETERS) * np.repeat([0.3, 0.08, 0.15], [DESIGN, DESIGN, SHARED])
    location, scale, basis = (random.normal(size=(count, n)) for n in (DESIGN, DESIGN, SHARED))
    first, second, shared = np.split(truth, [DESIGN, 2 * DESIGN])
    liability = location @ first * np.exp(-scale @ second) + basis @ shared
    sign = np.sign(liability + random.normal(size=count))
    columns = location, scale, basis, sign, random.uniform(0.5, 1.5, count)
    return truth, Rows(*(tn.asarray(column, device=device) for column in columns))


def fit(rows: Rows) -> tn.Tensor:
    gradient_of, hessian_of = tn.jit(tn.grad(loss)), tn.jit(dense_hessian)
    parameters = tn.zeros(PARAMETERS, dtype=tn.float64, device=rows.sign.device)
    for iteration in range(30):
        # Far from the optimum the Hessian need not be positive definite, so it is damped at first.
        damping = rows.sign.shape[0] * 0.25**iteration * tn.eye(PARAMETERS, dtype=tn.float64)
        step = tn.linalg.solve(
            hessian_of(parameters, rows) + damping, gradient_of(parameters, rows)
        )
        parameters = parameters - step
        if float(tn.max(tn.abs(step))) < 1e-9:
            return parameters
    raise ArithmeticError("Newton's method does not converge")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=195_000)
    parser.add_argument("--device", help="cpu, vulkan or cuda")
    options = parser.parse_args()
    truth, data = simulate(options.rows, options.device)
    print(f"largest error of a parameter: {np.abs(fit(data).numpy() - truth).max():.4f}")
