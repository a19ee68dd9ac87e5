import numpy as np
import pytest

from popsynth.inference.covariance import Covariance


@pytest.fixture(scope="module")
def pair():
    """Ours, and the same matrix written out."""
    rng, lengths = np.random.default_rng(0), np.array([0.02, 0.3])
    x, variance = np.sort(rng.random(40)), rng.uniform(0.1, 2, 40)
    amplitudes, modes = rng.uniform(0, 2, (40, 2)), rng.normal(size=(40, 3))
    kernels = np.exp(-np.abs(x[:, None] - x)[..., None] / lengths) * amplitudes[:, None] * amplitudes
    dense = np.diag(variance) + kernels.sum(axis=-1) + modes @ modes.T
    return Covariance(variance, amplitudes, Covariance.memory_of(x, lengths), modes), dense


def test_it_whitens_as_the_dense_matrix_does(pair):
    ours, dense = pair
    whiten = ours.whiten(np.eye(40))
    np.testing.assert_allclose(whiten.T @ whiten, np.linalg.inv(dense), atol=1e-10)
    np.testing.assert_allclose(ours.dual(np.eye(40)), whiten.T, atol=1e-10)
    assert ours.log_determinant == pytest.approx(np.linalg.slogdet(dense)[1])


def test_the_modes_coefficients_are_the_conditional_normal(pair):
    ours, dense = pair
    residual, gain = np.sin(np.arange(40.0)), ours.modes.T @ np.linalg.inv(dense)
    mean, spread = ours.coefficients(residual)
    np.testing.assert_allclose(mean, gain @ residual, atol=1e-10)
    np.testing.assert_allclose(spread, np.eye(3) - gain @ ours.modes, atol=1e-10)


def test_draws_have_that_covariance(pair):
    ours, dense = pair
    rng = np.random.default_rng(1)
    whitened = np.linalg.solve(np.linalg.cholesky(dense), np.transpose([ours.draw(rng) for _ in range(4000)]))
    np.testing.assert_allclose(np.cov(whitened), np.eye(40), atol=0.09)
