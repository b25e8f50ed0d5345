import numpy as np
import pytest
import scipy.special

import turnout as tn
from examples import likelihood, option_pricing, pca


def test_the_option_takes_one_kernel_for_all_steps_and_finds_its_price(device):
    tn.random.seed(0)
    paths = 20_000
    spots = tn.asarray(np.full(paths, option_pricing.SPOT, np.float32), device=device)
    before = tn.statistics().launches
    estimate = float(option_pricing.price(spots))
    assert tn.statistics().launches - before < 8
    assert option_pricing.exact_price() == pytest.approx(10.55, abs=0.01)
    assert estimate == pytest.approx(option_pricing.exact_price(), abs=4 * 14.9 / np.sqrt(paths))


def test_a_fused_loop_is_launched_once(device):
    x = tn.asarray(np.linspace(0, 1, 37), device=device)
    rates = np.linspace(2.5, 2.9, 300)
    last, _ = tn.scan(lambda x, rate: (rate * x * (1 - x), None), x, rates)
    expected = np.linspace(0, 1, 37)
    for rate in rates:
        expected = rate * expected * (1 - expected)
    before = tn.statistics().launches
    np.testing.assert_allclose(last, expected, atol=1e-13)
    assert tn.statistics().launches - before <= 2


def test_power_iteration_finds_the_principal_components(device):
    data, start, _ = pca.simulate(2000, 40, 4)
    variances, basis = pca.components(tn.asarray(data, device=device), tn.asarray(start))
    values, vectors = np.linalg.eigh(np.cov(data.T.astype(float)))
    assert basis.device == device
    np.testing.assert_allclose(variances, values[:-5:-1], rtol=1e-2)
    np.testing.assert_allclose(np.linalg.norm(vectors[:, -4:].T @ basis.numpy(), axis=0), 1, 1e-5)


def test_the_derivatives_of_the_likelihood(device):
    truth, rows = likelihood.simulate(300, device)
    location, scale, basis, sign, weight = (column.numpy() for column in rows)

    def loss(b):
        liability = location @ b[:13] * np.exp(-scale @ b[13:26]) + basis @ b[26:]
        return -weight @ scipy.special.log_ndtr(sign * liability)

    u, v = np.random.default_rng(1).normal(size=(2, 44))
    hessian = likelihood.dense_hessian(tn.asarray(truth), rows).numpy()
    value, gradient = tn.value_and_grad(likelihood.loss)(truth, rows)
    step = 1e-5
    corners = [a * b * loss(truth + step * (a * u + b * v)) for a in (1, -1) for b in (1, -1)]
    assert float(value) == pytest.approx(loss(truth), rel=1e-12)
    assert gradient.numpy() @ v == pytest.approx(
        (loss(truth + step * v) - loss(truth - step * v)) / (2 * step), rel=1e-6
    )
    assert u @ hessian @ v == pytest.approx(sum(corners) / (4 * step**2), rel=1e-4)
    np.testing.assert_allclose(likelihood.hessian_product(truth, v, rows), hessian @ v, rtol=1e-9)


def test_newton_recovers_the_parameters():
    truth, rows = likelihood.simulate(40_000, None)
    np.testing.assert_allclose(likelihood.fit(rows), truth, atol=0.04)
