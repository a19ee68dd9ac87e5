"""What each spectrum needs beside the stars: their velocity and broadening, a calibration, a noise scale."""

import numpy as np
from numpy.polynomial.legendre import legvander

from popsynth.core.spectrum import Spectrum
from popsynth.core.units import C_KMS, Array
from popsynth.inference.least_squares import minimise, normal_equations
from popsynth.stars.forward import Kinematics, RestSpectra

MAX_VELOCITY = 600.0  # km/s
MAX_BROADENING = 600.0  # km/s
KINEMATIC_PRIOR = np.array([100.0, 150.0**2])  # Gaussian widths of the velocity and of its variance
POLYNOMIAL_PRIOR = 0.1  # Gaussian width of each Legendre coefficient
_STEP = np.array([5.0, 20.0**2])  # of the finite differences


def legendre_terms(wave: Array, span: Array, degree: int) -> Array:
    """[term, pixel]: the polynomials of degree 1 and up, over the range of `span`."""
    return legvander(np.interp(wave, span[[0, -1]], [-1, 1]), degree).T[1:]


def kinematic_derivatives(light: RestSpectra, spectrum: Spectrum, at: Kinematics) -> tuple[Array, Array]:
    """The model, and its derivatives [2, pixel] in the velocity and its variance."""
    points = np.array([at.velocity, at.variance]) + np.vstack([[0, 0], np.diag(_STEP)])
    model, *moved = (light.observe(spectrum, Kinematics(*point)).sum(axis=0) for point in points)
    return model, (moved - model) / _STEP[:, None]


def refine_kinematics(
    light: RestSpectra, spectrum: Spectrum, start: Kinematics, min_gain: float
) -> Kinematics:
    """The best velocity and broadening for these stars, or `start` if χ² falls by less than `min_gain`.

    The continuum's level and shape are left free, so that only the lines count.
    """
    model, derivatives = kinematic_derivatives(light, spectrum, start)
    if not model.any():
        return start
    shapes = np.vstack([np.ones(model.size), legendre_terms(spectrum.wave, spectrum.wave, 3)])
    continuum = np.linalg.qr((shapes * model / spectrum.error).T)[0]
    level = (spectrum.flux / spectrum.error**2) @ model / np.sum((model / spectrum.error) ** 2)

    def lines_only(fluxes: Array) -> Array:
        whitened = fluxes / spectrum.error
        return whitened - (whitened @ continuum) @ continuum.T

    def equations(x: Array, _: np.ndarray) -> tuple[Array, Array, Array]:
        at = Kinematics(*x[0])
        flux, slopes = (model, derivatives) if at == start else kinematic_derivatives(light, spectrum, at)
        return normal_equations(
            lines_only(level * flux - spectrum.flux)[None], lines_only(level * slopes)[None]
        )

    shifts = np.linspace(-MAX_VELOCITY, MAX_VELOCITY, 17) - start.velocity
    shifted = [np.interp(spectrum.wave * (1 - shift / C_KMS), spectrum.wave, model) for shift in [0, *shifts]]
    scan = np.sum(lines_only(level * np.array(shifted) - spectrum.flux) ** 2, axis=1)
    jump = shifts[np.argmin(scan[1:])] if scan[1:].min() < scan[0] - max(min_gain, 10) else 0.0
    first = [start.velocity + jump, start.variance]
    bounds = [-MAX_VELOCITY, 0], [MAX_VELOCITY, MAX_BROADENING**2]
    found = minimise(equations, first, *bounds, tolerance=min_gain, max_steps=15)
    return Kinematics(*found.x[0]) if found.cost[0] < scan[0] - min_gain else start


def variance_scale(residuals: Array) -> float:
    """By how much the variances of whitened `residuals` must grow to match them; at least 1.

    It is their mean square times their correlation length, by Geyer's (1992) initial monotone sequence.
    That is the noise power at the long scales on which the stars are measured.
    """
    size = residuals.size
    covariance = np.fft.irfft(np.abs(np.fft.rfft(residuals, 2 * size)) ** 2)[: 2 * (size // 4)] / size
    pairs = np.minimum.accumulate(covariance.reshape(-1, 2).sum(axis=1))
    return max(2 * pairs[pairs > 0].sum() - covariance[0], covariance[0], 1.0)
