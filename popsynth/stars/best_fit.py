"""The best fit: the search, in turn with the nuisance parameters that need the pixels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from popsynth.core.seeds import random_stream
from popsynth.core.units import Array
from popsynth.stars import nuisance
from popsynth.stars.forward import AT_REST, ForwardModel, Kinematics, RestSpectra
from popsynth.stars.likelihood import Likelihood, Solutions
from popsynth.stars.mixture import fit_mixtures
from popsynth.stars.observations import Observation
from popsynth.stars.photometry import BandData, band_flux
from popsynth.stars.search import Search

_SIGNIFICANT = 6.18  # Δχ² of 2σ for two parameters: below it the kinematics stay as given
_SETTLED = 0.5  # what is left is within the errors, and the posterior marginalises it
_MAX_PASSES = 8


@dataclass(frozen=True, eq=False)
class Problem:
    """A model and the data that it is fitted to."""

    forward: ForwardModel
    observations: list[Observation]
    bands: list[BandData]
    calibrated: bool  # whether any datum has an absolute flux, so that the masses mean something
    settings: dict[str, Any]  # to record


@dataclass(frozen=True, eq=False)
class BestFit:
    """The least-χ² solution, and its model on the pixels."""

    problem: Problem
    likelihood: Likelihood
    minima: Array  # the best few candidates, best first
    solution: Solutions
    light: RestSpectra
    kinematics: list[Kinematics]
    calibrations: list[Array]  # per spectrum and bin: the flux scale times the polynomial
    components: list[Array]  # per spectrum, [population, bin], calibrated
    band_fluxes: Array

    @cached_property
    def residuals(self) -> list[Array]:
        """(data − model) / error of each spectrum's used bins, and of each band."""
        spectra = [
            ((o.spectrum.flux - parts.sum(axis=0)) / o.spectrum.error)[o.used]
            for o, parts in zip(self.problem.observations, self.components, strict=True)
        ]
        bands = [
            np.array([min(b.flux - flux, 0 if b.is_limit else np.inf) / b.error])
            for b, flux in zip(self.problem.bands, self.band_fluxes, strict=True)
        ]
        return spectra + bands

    @property
    def chi2(self) -> float:
        """The plain sum over pixels and bands."""
        return float(sum(residual @ residual for residual in self.residuals))

    def scaled_chi2(self, variance_scale: Array) -> float:
        """χ² with each segment's variance scaled."""
        return float(sum(r @ r / scale for r, scale in zip(self.residuals, variance_scale, strict=True)))

    def variance_scales(self) -> Array:
        """Per segment. The bands share one."""
        residuals, count = self.residuals, self.likelihood.spectra
        if not self.likelihood.library.model.scale_noise:
            return np.ones(len(residuals))
        of_bands = np.sum(np.square(residuals[count:])) / max(len(residuals) - count, 1)
        return np.array(
            [nuisance.variance_scale(r) if s < count else max(of_bands, 1) for s, r in enumerate(residuals)]
        )

    def nuisance_vectors(self, with_kinematics: bool) -> list[Array]:
        """Per spectrum, the whitened change of the model for one prior width of each nuisance parameter."""
        vectors = []
        for s, observation in enumerate(self.problem.observations):
            used, scale = observation.spectrum.select(observation.used), self.solution.scales[0, s]
            model = (self.components[s].sum(axis=0) / self.calibrations[s])[observation.used]
            degree = self.likelihood.library.model.polynomial
            rows = nuisance.POLYNOMIAL_PRIOR * nuisance.legendre_terms(used.wave, used.wave, degree) * model
            if with_kinematics:
                slopes = nuisance.kinematic_derivatives(self.light, used, self.kinematics[s])[1]
                rows = np.vstack([nuisance.KINEMATIC_PRIOR[:, None] * slopes, rows])
            vectors.append(scale * rows / used.error)
        return vectors


def find_best_fit(problem: Problem, kinematics: Sequence[Kinematics] | None = None) -> BestFit:
    """Search, and search again for as long as the kinematics (unless given) or the calibration change.

    The search has a random stream of its own, so that the best fit does not depend on the user's seed.
    """
    rng = random_stream(0, "stellar search")
    model = problem.forward.library.model
    motions = list(kinematics or [AT_REST] * len(problem.observations))
    best = None
    for _ in range(_MAX_PASSES):
        previous = best
        if previous is None or motions != previous.kinematics:
            likelihood = Likelihood(problem.forward, problem.observations, problem.bands, motions)
        if previous is not None and model.polynomial:
            likelihood.set_data([v[None] for v in likelihood.data], nuisance=previous.nuisance_vectors(False))
        minima, solution = solve(likelihood, rng, None if previous is None else previous.minima)
        best = _on_pixels(problem, likelihood, minima[0], solution, motions)
        if model.fit_kinematics and kinematics is None:
            motions = _refined(best)
        calibrated = not model.polynomial or (previous is not None and abs(previous.chi2 - best.chi2) < 0.05)
        if motions == best.kinematics and calibrated:
            break
    assert best is not None
    return best


def solve(
    likelihood: Likelihood, rng: np.random.Generator, known: Array | None, **effort: int
) -> tuple[Array, Solutions]:
    """The best few candidates [realisation, candidate, parameter], and each realisation's solution."""
    if likelihood.library.model.is_mixture:
        return fit_mixtures(likelihood, None if known is None else known[0])
    minima = Search(likelihood, rng).run(known, **effort)[0]
    x = np.ascontiguousarray(minima[:, 0])
    return minima, likelihood.solutions(x, likelihood.evaluate(x, np.arange(len(x)))[3])


def _refined(best: BestFit) -> list[Kinematics]:
    motions = []
    for observation, start, residuals in zip(
        best.problem.observations, best.kinematics, best.residuals, strict=False
    ):
        noise = nuisance.variance_scale(residuals, reach=1)  # on the scale of a line
        gain = _SIGNIFICANT if start == AT_REST else _SETTLED
        used = observation.spectrum.select(observation.used)
        motions.append(nuisance.refine_kinematics(best.light, used, start, noise, gain))
    return motions


def _on_pixels(
    problem: Problem, likelihood: Likelihood, minima: Array, solution: Solutions, motions: list[Kinematics]
) -> BestFit:
    parameters = solution.physical[0], solution.masses[0], solution.owners
    light = problem.forward.rest_spectra(*parameters)
    calibrations, components = [], []
    for observation, motion, scale in zip(problem.observations, motions, solution.scales[0], strict=True):
        spectrum, used = observation.spectrum, observation.used
        parts = light.observe(spectrum, motion)
        model = scale * parts.sum(axis=0)
        degree = likelihood.library.model.polynomial
        terms = nuisance.POLYNOMIAL_PRIOR * nuisance.legendre_terms(
            spectrum.wave, spectrum.wave[used], degree
        )
        design = (terms * model / spectrum.error)[:, used]
        pull = design @ ((spectrum.flux - model) / spectrum.error)[used]
        calibrations.append(scale * (1 + np.linalg.solve(np.eye(degree) + design @ design.T, pull) @ terms))
        components.append(parts * calibrations[-1])
    fluxes = np.array([band_flux(band, problem.forward, *parameters) for band in problem.bands])
    return BestFit(problem, likelihood, minima, solution, light, motions, calibrations, components, fluxes)
