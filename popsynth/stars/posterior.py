"""The posterior, as a density on the unit cube that a sampler can cross.

The data pin combinations of the masses to 0.1%, which makes thin curved ridges. So the sampler moves only a
rough level y for each mass. Given y, M ~ N(y, (0.3·y)²) is integrated against the likelihood exactly, and
one M is drawn from what that leaves. Weighting by the prior of that M makes the joint density of (ln y, M)
the true posterior of M times a normalised density of ln y, so nothing is approximated (a pseudo-marginal
sampler: Andrieu & Roberts 2009).
"""

import math

import numpy as np
from scipy.special import stdtr

from popsynth.core.jit import kernel
from popsynth.core.units import Array
from popsynth.stars.likelihood import SCALE_PRIOR_DEGREES, Likelihood
from popsynth.stars.prior import MassPrior

_LOOSENESS = 0.3
# A level is held as its light, relative to the data's: _BRIGHTEST · u^_POWER, for u from 0 to 1.
_BRIGHTEST = 8.0
_POWER = 6
_SCALE_CORE = 0.1  # ln flux scales go as sinh(u), and are linear within about this


class StellarPosterior:
    """Maps points of the unit cube to ln(likelihood × prior density on the cube), and to candidates."""

    def __init__(self, likelihood: Likelihood, rng: np.random.Generator) -> None:
        self._likelihood, self._rng = likelihood, rng
        library = likelihood.library
        self._prior = MassPrior(library.mass_bounds)
        self._free = np.flatnonzero(likelihood.upper > likelihood.lower)
        self._loose = np.flatnonzero(~self._prior.fixed)
        self._fixed_masses = np.where(self._prior.fixed, library.mass_bounds[:, 0], 0.0)

        low, high = likelihood.lower[likelihood.scales], likelihood.upper[likelihood.scales]
        self._scaled = np.flatnonzero(high > low)
        self._centre, half = (low + high) / 2, ((high - low) / 2)[self._scaled]
        self._stretch = np.arcsinh(half / _SCALE_CORE)
        width, nu = likelihood.scale_width[self._scaled], SCALE_PRIOR_DEGREES
        peak = math.gamma((nu + 1) / 2) / math.gamma(nu / 2) / math.sqrt(nu * math.pi)
        area = [
            2 * h if w == np.inf else w / peak * (2 * stdtr(nu, h / w) - 1)
            for h, w in zip(half, width, strict=True)
        ]
        self._constant = np.log(2 * self._stretch * _SCALE_CORE / np.array(area)).sum()

    def points(self, x: Array) -> Array:
        """Where candidates, with their best masses, lie in the cube."""
        likelihood, first = self._likelihood, np.zeros(len(x), int)
        points = (x - likelihood.lower)[:, self._free] / (likelihood.upper - likelihood.lower)[self._free]
        angle = np.arcsinh((x[:, likelihood.scales] - self._centre)[:, self._scaled] / _SCALE_CORE)
        points[:, self._free.size - self._scaled.size :] = (angle / self._stretch + 1) / 2
        gram = likelihood.grams(x, first, derivatives=False)[0][:, ~likelihood.is_limit].sum(axis=1)
        light = likelihood.evaluate(x, first)[3] * np.sqrt(
            np.einsum("npp->np", gram) / likelihood.squares.sum()
        )
        shared = light @ (likelihood.library.mass_slots[:, None] == self._loose)
        return np.hstack([points, (np.maximum(shared, 1e-3) / _BRIGHTEST) ** (1 / _POWER)])

    def candidates(self, points: Array) -> Array:
        """The likelihood's parameters at these points."""
        likelihood = self._likelihood
        x = np.repeat(likelihood.lower[None], len(points), axis=0)
        x[:, self._free] += points[:, : self._free.size] * (likelihood.upper - likelihood.lower)[self._free]
        angle = self._stretch * (2 * points[:, self._free.size - self._scaled.size : self._free.size] - 1)
        x[:, likelihood.scales.start + self._scaled] = self._centre[self._scaled] + _SCALE_CORE * np.sinh(
            angle
        )
        return x

    def __call__(self, points: Array) -> tuple[Array, Array]:
        """The log density, and the masses [point, mass] drawn with it."""
        likelihood, count = self._likelihood, len(points)
        x = self.candidates(points)
        density, masses = np.empty(count), np.empty((count, self._fixed_masses.size))
        _integrate_masses(
            *likelihood.grams(x, np.zeros(count, int), derivatives=False),
            likelihood.squares[0],
            np.exp(x[:, likelihood.scales]),
            likelihood.is_limit,
            likelihood.library.mass_slots,
            self._fixed_masses,
            np.ascontiguousarray(points[:, self._free.size :]),
            self._rng.standard_normal(masses.shape),
            density,
            masses,
        )
        density += self._prior.log_density(masses) + self._constant
        if self._scaled.size:
            offset = x[:, likelihood.scales] - self._centre
            jacobian = np.log1p((offset / _SCALE_CORE) ** 2)
            density += 0.5 * (jacobian - likelihood.scale_penalty(offset)[0]).sum(axis=1)
        return density, masses


@kernel
def _integrate_masses(
    gram: Array,
    projection: Array,
    squares: Array,
    scales: Array,
    is_limit: np.ndarray,
    mass_slots: np.ndarray,
    fixed: Array,
    coordinates: Array,
    noise: Array,
    density: Array,
    masses: Array,
) -> None:
    """ln ∫ exp(−χ²/2)·N(M; y, 0.3·y) dM, times d(ln y)/du, and a draw of M, which upper limits weigh."""
    n, count = fixed.size, mass_slots.size
    normal, pull, level = np.empty((n, n)), np.empty(n), np.empty(n)
    for row in range(density.size):
        normal.fill(0.0)
        pull.fill(0.0)
        chi2 = 0.0
        for s in range(squares.size):
            if not is_limit[s]:
                a = scales[row, s] if s < scales.shape[1] else 1.0
                chi2 += squares[s]
                for p in range(count):
                    pull[mass_slots[p]] += a * projection[row, s, p]
                    for q in range(count):
                        normal[mass_slots[p], mass_slots[q]] += a * a * gram[row, s, p, q]
        volume, k = 1.0, 0
        for i in range(n):
            level[i] = fixed[i]
            if fixed[i] == 0:
                level[i] = _BRIGHTEST * coordinates[row, k] ** _POWER * math.sqrt(chi2 / normal[i, i])
                volume *= _POWER / coordinates[row, k]
                k += 1
        for i in range(n):
            chi2 -= level[i] * pull[i]
            for j in range(n):
                pull[i] -= normal[i, j] * level[j]
            chi2 -= level[i] * pull[i]
        for i in range(n):  # Cholesky, for the deviations from y in units of their prior widths
            width = _LOOSENESS * level[i] * (fixed[i] == 0)
            pull[i] *= width
            for j in range(i + 1):
                entry = normal[i, j] * width * _LOOSENESS * level[j] * (fixed[j] == 0) + (i == j)
                for k in range(j):
                    entry -= normal[i, k] * normal[j, k]
                normal[i, j] = math.sqrt(max(entry, 1.0)) if i == j else entry / normal[j, j]
                if j < i:
                    pull[i] -= normal[i, j] * pull[j]
            pull[i] /= normal[i, i]
            chi2 -= pull[i] ** 2
            volume /= normal[i, i]
        for i in range(n - 1, -1, -1):
            pull[i] += noise[row, i]
            for j in range(i + 1, n):
                pull[i] -= normal[j, i] * pull[j]
            pull[i] /= normal[i, i]
            masses[row, i] = level[i] * (1 + _LOOSENESS * pull[i] * (fixed[i] == 0))
        for s in range(squares.size):
            if is_limit[s]:
                excess = -squares[s]
                for p in range(count):
                    excess += masses[row, mass_slots[p]] * projection[row, s, p]
                chi2 += max(excess, 0.0) ** 2 / squares[s]
        density[row] = math.log(volume) - chi2 / 2
