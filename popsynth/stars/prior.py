"""The prior on the masses. Ages and metallicities are log-uniform, and reddenings uniform, within bounds."""

import numpy as np

from popsynth.core.units import Array

MASS_SCATTER = np.log(10)  # one dex
_LEVEL_RANGE = 10 * np.log(10)  # of the common level; it cancels between models


class MassPrior:
    """A mass between two positive bounds is log-uniform. The others scatter log-normally about a common
    level, which is itself log-uniform, so that the prior is the same for a cluster as for a galaxy.
    """

    def __init__(self, bounds: Array) -> None:
        self.bounds = bounds
        self.fixed = bounds[:, 0] == bounds[:, 1]
        self._boxed = (bounds[:, 0] > 0) & np.isfinite(bounds[:, 1])
        count = np.sum(~self._boxed)
        self._constant = -np.log(np.diff(np.log(bounds[self._boxed & ~self.fixed]))).sum()
        if count:
            self._constant -= (count - 1) / 2 * np.log(2 * np.pi * MASS_SCATTER**2)
            self._constant -= np.log(count) / 2 + np.log(_LEVEL_RANGE)
        loose = 1.0 * ~self._boxed
        self._precision = (np.diag(loose) - np.outer(loose, loose) / max(count, 1)) / MASS_SCATTER**2

    def log_density(self, masses: Array) -> Array:
        """Per unit of ln mass, for masses [row, mass]."""
        allowed = (masses > 0) & (masses >= self.bounds[:, 0]) & (masses <= self.bounds[:, 1])
        logs = np.log(np.where(allowed, masses, 1.0))
        density = self._constant - 0.5 * np.einsum("ni,ni->n", logs @ self._precision, logs)
        return np.where(allowed.all(axis=1), density, -np.inf)

    def draw(self, level: float, count: int, rng: np.random.Generator) -> Array:
        """Masses [count, mass] around a common `level` in solar masses. One-sided bounds are not applied."""
        masses = level * np.exp(rng.normal(0, MASS_SCATTER, (count, len(self.bounds))))
        low, high = np.log(self.bounds[self._boxed]).T
        masses[:, self._boxed] = np.exp(rng.uniform(low, high, (count, low.size)))
        return masses
