"""A mixture of Student's t distributions, fitted to samples in order to propose more of them."""

import math
from collections.abc import Sequence

import numpy as np

from popsynth.core.units import Array

_DEGREES = 8  # tails heavier than the samples' keep a chain from sticking in them
_SHRINK = 3.0  # distinct points' worth of belief that a component has no correlations
_BORROW = 0.3  # and that it has the others' widths


def distinct_count(points: Array) -> float:
    """How many points [m, n] are worth, given that chains repeat them (Kish's effective size)."""
    return len(points) ** 2 / np.sum(np.unique(points.sum(axis=1), return_counts=True)[1] ** 2)


class Mixture:
    """Weights [k], means [k, n] and scale matrices [k, n, n]."""

    def __init__(self, weights: Array, means: Array, scales: Array) -> None:
        self.weights, self.means, self.scales = weights / weights.sum(), means, scales
        self._factors = np.linalg.cholesky(scales)
        size = means.shape[1]
        # The squared distance from each mean is linear in the products of the coordinates and 1.
        whiten = np.linalg.inv(self._factors)
        affine = np.concatenate([whiten, -whiten @ means[..., None]], axis=2)
        self._pairs = np.triu_indices(size + 1)
        forms = (affine.transpose(0, 2, 1) @ affine) * (2 - np.eye(size + 1))
        self._forms = forms[:, *self._pairs]
        self._power = (_DEGREES + size) / 2
        norm = math.lgamma(self._power) - math.lgamma(_DEGREES / 2) - size / 2 * math.log(_DEGREES * math.pi)
        self._heights = np.log(self.weights) + norm - np.log(np.einsum("kii->ki", self._factors)).sum(axis=1)

    @classmethod
    def around(cls, points: Array, count: int, rng: np.random.Generator) -> "Mixture":
        """A start for `refitted`."""
        covariance = np.diag(points.var(axis=0) + 1e-9)
        return cls(np.ones(count), rng.choice(points, count), np.repeat(covariance[None], count, axis=0))

    @classmethod
    def blend(cls, mixtures: Sequence["Mixture"], shares: Sequence[float]) -> "Mixture":
        """A mixture of mixtures."""
        weights = np.concatenate([share * m.weights for m, share in zip(mixtures, shares, strict=True)])
        return cls(weights, np.vstack([m.means for m in mixtures]), np.vstack([m.scales for m in mixtures]))

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Independent points [count, n]."""
        points = rng.standard_normal((count, self.means.shape[1]))
        points *= np.sqrt(_DEGREES / rng.chisquare(_DEGREES, (count, 1)))
        ends = np.cumsum(rng.multinomial(count, self.weights))
        for part, mean, factor in zip(np.split(points, ends[:-1]), self.means, self._factors, strict=True):
            part[:] = part @ factor.T + mean
        return points[rng.permutation(count)]

    def log_density(self, points: Array) -> Array:
        """At points [m, n]."""
        peak, terms = self._terms(self._products(points))
        return peak + np.log(terms.sum(axis=0))

    def refitted(self, points: Array, steps: int) -> "Mixture":
        """After some steps of expectation maximisation (Dempster et al. 1977)."""
        mixture, products, size = self, self._products(points), points.shape[1]
        repeats = len(points) / distinct_count(points)
        shrink, borrow = _SHRINK * repeats, _BORROW * repeats
        for _ in range(steps):
            shares = mixture._terms(products)[1] + 1e-9
            moments = np.empty((len(shares), size + 1, size + 1))
            moments[:, *self._pairs] = moments[:, *self._pairs[::-1]] = (
                shares / shares.sum(axis=0) @ products.T
            )
            counts = moments[:, -1, -1]
            means = moments[:, -1, :-1] / counts[:, None]
            scatter = moments[:, :-1, :-1] - counts[:, None, None] * means[:, :, None] * means[:, None]
            # A component with few points keeps its widths but little of its correlations, and one with none
            # takes the others' widths.
            spread = np.einsum("kii->ki", scatter)
            widths = (spread + borrow * spread.sum(axis=0) / len(points)) / (counts[:, None] + borrow) + 1e-9
            scales = (scatter + shrink * widths[..., None] * np.eye(size)) / (counts + shrink)[:, None, None]
            mixture = Mixture(counts + size, means, scales * (_DEGREES - 1) / _DEGREES)
        return mixture

    def _products(self, points: Array) -> Array:
        """[pair of coordinates, point]."""
        rows = np.vstack([points.T, np.ones(len(points))])
        products, start = np.empty((self._pairs[0].size, len(points))), 0
        for i, row in enumerate(rows):
            np.multiply(rows[i:], row, out=products[start : (start := start + len(rows) - i)])
        return products

    def _terms(self, products: Array) -> tuple[Array, Array]:
        """The log of each point's largest term, and every term [component, point] relative to it."""
        terms = self._forms @ products
        np.log(terms + _DEGREES, out=terms)
        terms *= -self._power
        terms += self._heights[:, None] + self._power * math.log(_DEGREES)
        peak = terms.max(axis=0)
        terms -= peak
        return peak, np.exp(terms, out=terms)
