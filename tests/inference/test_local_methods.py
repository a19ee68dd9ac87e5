import numpy as np
import pytest
from scipy.optimize import least_squares

from popsynth.inference.convergence import diagnose
from popsynth.inference.ensemble import sample_ensemble
from popsynth.inference.least_squares import minimise, normal_equations


def test_bounded_minima_match_scipy():
    rng = np.random.default_rng(0)
    t = np.linspace(0, 5, 60)
    data = 3 * np.exp(-0.7 * t) + rng.normal(0, 0.2, (40, t.size))
    lower, upper = [0, 0, 0], [3, 5, 1]

    def equations(x, rows):
        decay = np.exp(-x[:, 1:2] * t)
        jacobian = np.stack([decay, -t * x[:, :1] * decay, np.ones_like(decay)], axis=1)
        return normal_equations(x[:, :1] * decay + x[:, 2:] - data[rows], jacobian)

    found = minimise(equations, np.tile([1, 2, 0.5], (40, 1)), lower, upper, tolerance=1e-9)
    assert found.converged.all()
    for y, cost in zip(data, found.cost, strict=True):
        fit = least_squares(
            lambda p, y=y: p[0] * np.exp(-p[1] * t) + p[2] - y, [1, 2, 0.5], bounds=(lower, upper)
        )
        assert cost == pytest.approx(2 * fit.cost, abs=1e-6)


def test_the_ensemble_samples_a_half_normal_at_any_scale():
    def run():
        return sample_ensemble(
            lambda x: -0.5 * ((x / [1, 1e40]) ** 2).sum(axis=1),
            [0, 0],
            [1, 1e40],
            [0, -np.inf],
            np.inf,
            np.random.default_rng(1),
        )

    posterior = run()
    assert posterior.convergence.converged
    assert np.median(posterior.samples[:, 0]) == pytest.approx(0.6745, abs=0.08)
    assert posterior.samples[:, 1].std() == pytest.approx(1e40, rel=0.1)
    assert np.array_equal(posterior.samples, run().samples)


def test_convergence_is_not_claimed_falsely():
    rng = np.random.default_rng(0)
    chains = rng.normal(size=(2000, 8, 1))
    for step in range(1, 2000):
        chains[step] += 0.8 * chains[step - 1]
    assert diagnose(chains).effective_samples == pytest.approx(16000 / 9, rel=0.2)
    assert diagnose(chains).converged
    assert not diagnose(chains + 4 * (np.arange(8) < 2)[:, None]).converged
    assert not diagnose(np.ones((100, 8, 1))).converged
