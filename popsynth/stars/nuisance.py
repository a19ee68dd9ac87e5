"""What each spectrum needs beside the stars: their velocity and broadening, a calibration, a noise scale."""

import numpy as np
from numpy.polynomial.legendre import legvander

from popsynth.core.spectrum import Spectrum
from popsynth.core.units import C_KMS, Array
from popsynth.inference.least_squares import minimise, normal_equations
from popsynth.stars.forward import Kinematics, RestSpectra

MAX_VELOCITY = 600.0  # km/s
MAX_BROADENING = 600.0  # km/s
KINEMATIC_PRIOR = np.array([100.0, 100.0**2])  # Gaussian widths of the velocity and of its variance
POLYNOMIAL_PRIOR = 0.1  # Gaussian width of each Legendre coefficient
_STEP = np.array([5.0, 20.0**2])  # of the finite differences


def legendre_terms(wave: Array, span: Array, degree: int) -> Array:
    """[term, pixel]: the polynomials of degree 1 and up, over the range of `span`."""
    return legvander(np.interp(wave, span[[0, -1]], [-1, 1]), degree).T[1:].astype(float)


def kinematic_derivatives(light: RestSpectra, spectrum: Spectrum, at: Kinematics) -> tuple[Array, Array]:
    """The model, and its derivatives [2, pixel] in the velocity and its variance."""
    points = np.array([at.velocity, at.variance]) + np.vstack([[0, 0], np.diag(_STEP)])
    model, *moved = (light.observe(spectrum, Kinematics(*point)).sum(axis=0) for point in points)
    return model, (moved - model) / _STEP[:, None]


def refine_kinematics(
    light: RestSpectra, spectrum: Spectrum, start: Kinematics, noise: float, min_gain: float
) -> Kinematics:
    """The most probable velocity and broadening for these stars, or `start` if it is within `min_gain` in χ².

    The continuum's level and shape are left free, so that only the lines count. Variances are scaled by
    `noise`, and the prior applies: otherwise broadening would wash out the lines that the models get wrong.
    """
    model, derivatives = kinematic_derivatives(light, spectrum, start)
    if not model.any():
        return start
    error = spectrum.error * np.sqrt(noise)
    shapes = np.vstack([np.ones(model.size), legendre_terms(spectrum.wave, spectrum.wave, 3)])
    continuum = np.linalg.qr((shapes * model / error).T)[0]
    level = (spectrum.flux / error**2) @ model / np.sum((model / error) ** 2)

    def with_prior(fluxes: Array, parameters: Array) -> Array:
        whitened = fluxes / error
        return np.hstack([whitened - (whitened @ continuum) @ continuum.T, parameters / KINEMATIC_PRIOR])

    def equations(x: Array, _: np.ndarray) -> tuple[Array, Array, Array]:
        at = Kinematics(*x[0])
        flux, slopes = (model, derivatives) if at == start else kinematic_derivatives(light, spectrum, at)
        residuals = with_prior(level * flux[None] - spectrum.flux, x)
        return normal_equations(residuals, with_prior(level * slopes, np.eye(2))[None])

    velocities = np.r_[start.velocity, np.linspace(-MAX_VELOCITY, MAX_VELOCITY, 17)]
    points = np.column_stack([velocities, np.full(velocities.size, start.variance)])
    shifted = np.interp(
        np.outer(1 - (velocities - start.velocity) / C_KMS, spectrum.wave), spectrum.wave, model
    )
    scan = np.sum(with_prior(level * shifted - spectrum.flux, points) ** 2, axis=1)
    first = points[np.argmin(scan) if scan.min() < scan[0] - max(min_gain, 10) else 0]
    bounds = [-MAX_VELOCITY, 0], [MAX_VELOCITY, MAX_BROADENING**2]
    if first[0] == start.velocity:  # most spectra stop here: a Gauss–Newton step promises too little
        _, gradient, curvature = (part[0] for part in equations(first[None], first))
        if gradient @ np.linalg.solve(curvature, gradient) < min_gain:
            return start
    found = minimise(equations, first, *bounds, tolerance=0.1, max_steps=15)
    return Kinematics(*found.x[0].tolist()) if found.cost[0] < scan[0] - min_gain else start


def variance_scale(residuals: Array, reach: int | None = None) -> float:
    """By how much the variances of whitened `residuals` must grow to match them; at least 1.

    It is their mean square times their correlation length, by Geyer's (1992) initial monotone sequence.
    That is the noise power on long scales; `reach` limits it to those of so many pairs of bins.
    """
    size = residuals.size
    covariance = np.fft.irfft(np.abs(np.fft.rfft(residuals, 2 * size)) ** 2)[: 2 * (size // 4)] / size
    pairs = np.minimum.accumulate(covariance.reshape(-1, 2).sum(axis=1))[:reach]
    return max(2 * pairs[pairs > 0].sum() - covariance[0], covariance[0], 1.0)
