"""The posterior, as a density that a sampler can cross.

The data pin combinations of the masses, which makes thin curved ridges. So the sampler moves only a rough
level y for each mass, as a share of the light. Given y, M ~ N(y, (0.25·y)²) is integrated against the
likelihood exactly, and one M is drawn from what that leaves. Weighting by the prior of that M makes the joint
density of (ln y, M) the true posterior of M times a normalised density of ln y, so nothing is approximated (a
pseudo-marginal sampler: Andrieu & Roberts 2009). Below a threshold of its coordinate, a mass is absent.
"""

import math

import numpy as np
from scipy.special import log_ndtr

from popsynth.core.units import Array
from popsynth.stars.forward import Solutions
from popsynth.stars.likelihood import Likelihood
from popsynth.stars.masses import integrate_masses
from popsynth.stars.prior import MassPrior

_THRESHOLD = -0.5
_LIGHT = 0.25  # a level's light is this times the square of its coordinate beyond the threshold


class StellarPosterior:
    """Maps the coordinates of `Parameters`, then one for each mass, to ln(posterior / standard normal)."""

    def __init__(self, likelihood: Likelihood, rng: np.random.Generator) -> None:
        self._likelihood, self._rng = likelihood, rng
        library = likelihood.library
        # Each mass's last component: the older burst of an episode.
        self._last = np.array(
            [np.flatnonzero(library.mass_slots == m)[-1] for m in range(len(library.mass_priors))]
        )
        oldest = np.array([library.priors[slot].bounds[1] for slot in library.slots[self._last, 0]])
        self._prior = MassPrior(library.mass_priors, oldest)
        self._loose = np.flatnonzero(~self._prior.fixed)
        self._fixed = np.where(self._prior.fixed, library.mass_bounds[:, 0], 0.0)
        # The prior is taken at the masses drawn, so many of them must each stray less.
        self._looseness = 0.25 / math.sqrt(max(self._loose.size / 4, 1))
        self.size = likelihood.parameters.size + self._loose.size

    def _values(self, z: Array) -> tuple[Array, Array, Array]:
        """The values, each mass's light, and ln(their prior / standard normal) but for the masses' own."""
        parameters = self._likelihood.parameters
        levels, light = (
            np.asfortranarray(z[:, parameters.size :]),
            np.zeros((len(z), self._fixed.size), order="F"),
        )
        beyond = np.maximum(levels - _THRESHOLD, 0)
        light[:, self._loose] = _LIGHT * beyond**2
        weights = light + self._prior.fixed + 1e-9
        values, excess = parameters.values(
            z[:, : parameters.size], weights / weights.sum(axis=1, keepdims=True)
        )
        present = math.log(2 * math.sqrt(2 * math.pi)) + levels**2 / 2 - np.log(beyond + 1e-300)
        return values, light, excess + np.where(beyond > 0, present, -log_ndtr(_THRESHOLD)).sum(axis=1)

    def _history(self, values: Array) -> tuple[Array, Array]:
        """What the masses' prior depends on: their ln ages, and the steadiness."""
        return self._likelihood.parameters.components(values)[0][:, self._last], values[:, -1]

    def __call__(self, z: Array) -> tuple[Array, Array]:
        """The log density, and the masses [point, mass] drawn with it."""
        likelihood = self._likelihood
        values, light, excess = self._values(z)
        vectors = likelihood.vectors(values, (light > 0) | self._prior.fixed)
        density, masses, noise = (
            np.empty(len(z)),
            np.empty(light.shape, order="F"),
            self._rng.standard_normal(light.shape),
        )
        integrate_masses(
            vectors,
            likelihood.data,
            likelihood.is_limit,
            light.T,
            self._fixed,
            self._looseness,
            noise,
            density,
            masses.T,
        )
        return density + excess + self._prior.log_density(masses, *self._history(values)), masses

    def solutions(self, z: Array, masses: Array) -> tuple[Solutions, Array]:
        """Points, and the masses drawn with them, in physical units; and their χ²."""
        return self._likelihood.solutions(self._values(z)[0], masses)

    def prior_solutions(self, count: int, like: Solutions) -> Solutions:
        """Draws from the prior, with masses on the scale of those of `like`."""
        parameters = self._likelihood.parameters
        level = float(np.median(like.masses.mean(axis=1)))
        values = parameters.values(self._rng.standard_normal((count, parameters.size)))[0]
        masses = self._prior.draw(level, *self._history(values), self._rng)
        return parameters.solutions(values, masses, masses)
