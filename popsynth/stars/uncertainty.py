"""Samples around a best fit: from the posterior, or from refits of perturbed data."""

from dataclasses import dataclass

import numpy as np

from popsynth.core.units import Array
from popsynth.inference.tempering import Tempered, sample_tempered
from popsynth.stars.best_fit import BestFit, solve
from popsynth.stars.likelihood import SCALE_PRIOR_DEGREES, Solutions
from popsynth.stars.nuisance import KINEMATIC_PRIOR
from popsynth.stars.posterior import StellarPosterior
from popsynth.stars.search import Search

_REFIT_MEMBERS = 24
_MODE_REACH = 20.0  # Δχ² within which a local minimum is shown to the sampler


@dataclass(frozen=True, eq=False)
class Samples:
    """Solutions, and each spectrum's nuisance coefficients [sample, vector] over their prior widths."""

    solutions: Solutions
    nuisance: list[Array]
    run: Tempered | None = None


def sample_posterior(
    best: BestFit, variance_scale: Array, effort: float, rng: np.random.Generator
) -> Samples:
    """Draw from the posterior, with the kinematics and calibration marginalised about the best fit."""
    likelihood = best.likelihood
    vectors, centred = _nuisance_and_data(best)
    data = [vector[None] for vector in centred]
    likelihood.set_data(data, variance_scale, vectors)
    posterior = StellarPosterior(likelihood, rng)
    modes = Search(likelihood, rng).survey(best.minima[0], _MODE_REACH)
    run = sample_tempered(posterior, posterior.points(modes), rng, effort)
    masses = run.extras[:, likelihood.library.mass_slots]
    solutions = likelihood.solutions(posterior.candidates(run.points), masses)
    return Samples(solutions, _coefficients(best, vectors, data, solutions, rng), run)


def refit_perturbed(best: BestFit, variance_scale: Array, count: int, rng: np.random.Generator) -> Samples:
    """Monte Carlo: add scaled noise to the data, and search each copy for its own global minimum."""
    likelihood = best.likelihood
    vectors, centred = _nuisance_and_data(best)
    data = [
        vector + np.sqrt(scale) * rng.standard_normal((count, vector.size)) * (not is_limit)
        for vector, scale, is_limit in zip(centred, variance_scale, likelihood.is_limit, strict=True)
    ]
    widths = np.where(np.isfinite(likelihood.scale_width), likelihood.scale_width, 0)
    centres = widths * rng.standard_t(SCALE_PRIOR_DEGREES, (count, widths.size))
    likelihood.set_data(data, variance_scale, vectors, centres)
    solutions = solve(likelihood, rng, best.minima, members=_REFIT_MEMBERS)[1]
    return Samples(solutions, _coefficients(best, vectors, data, solutions, None))


def _nuisance_and_data(best: BestFit) -> tuple[list[Array], list[Array]]:
    """The nuisance vectors, and the data shifted so that the kinematic coefficients count from rest."""
    moving = best.likelihood.library.model.fit_kinematics
    vectors, data = best.nuisance_vectors(moving), list(best.likelihood.data)
    for s, motion in enumerate(best.kinematics if moving else ()):
        data[s] = data[s] + [motion.velocity, motion.variance] / KINEMATIC_PRIOR @ vectors[s][:2]
    return vectors, data


def _coefficients(
    best: BestFit,
    vectors: list[Array],
    data: list[Array],
    solutions: Solutions,
    rng: np.random.Generator | None,
) -> list[Array]:
    """The nuisance coefficients given each solution: their best values, or with `rng` a draw."""
    coefficients = []
    for s, own in enumerate(vectors):
        weight = best.likelihood.tables.weights[s]
        covariance = np.linalg.inv(np.eye(len(own)) + weight * own @ own.T)
        values = weight * (data[s] @ own.T - best.likelihood.overlaps(s, own, solutions)) @ covariance
        if rng is not None:
            values += rng.standard_normal(values.shape) @ np.linalg.cholesky(covariance).T
        coefficients.append(values)
    return coefficients
