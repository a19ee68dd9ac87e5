"""The posterior of each cluster over a table of ages and reddenings, with the mass integrated out.

A cluster's magnitudes are the table's plus an offset, −2.5 log₁₀ mass, whose best value is a weighted mean.
The table is searched in tiles. By the triangle inequality, no cell of a tile has a √χ² below that of its
centre by more than the tile's radius, so most tiles are skipped and none wrongly.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import log_ndtr

from popsynth.clusters.search_kernels import LIMIT_START, LIMIT_STEP, LIMIT_STOP, fit_rows
from popsynth.core.attenuation import TAU_PER_MAG
from popsynth.core.progress import track
from popsynth.core.units import Array

_TILE = (4, 8)  # ages, reddenings
_CHUNK = 20_000


@dataclass(frozen=True)
class Measurements:
    """Arrays [cluster, band]. A band is a detection (weight > 0), a limit (significance > 0) or neither."""

    magnitudes: Array  # the measurement or the limit
    weights: Array  # 1 / error²
    significances: Array  # of the limits, in standard deviations of the flux; few different values

    def __getitem__(self, rows: slice | np.ndarray) -> "Measurements":
        return Measurements(self.magnitudes[rows], self.weights[rows], self.significances[rows])


@dataclass(frozen=True)
class Posteriors:
    """One row per cluster. Cells index the table's [age, reddening], flattened."""

    cells: np.ndarray  # the best, and the best of a second mode or −1
    chi2: Array
    log_mass: Array  # formed, at those two cells
    percentiles: Array  # [cluster, (log age, reddening, log formed mass, log current mass), (16, 50, 84)]
    drawn_ages: np.ndarray  # [cluster, draw]: indices of the age axis
    drawn_log_mass: Array


class Search:
    """Priors are flat in log age, reddening and log mass."""

    def __init__(self, table: np.ndarray, ages: Array, ebv: Array, remaining: Array) -> None:
        """`table` is [age, reddening, band], per solar mass; `remaining` the mass left at each age."""
        self._edges = [np.r_[x[0], (x[1:] + x[:-1]) / 2, x[-1]] for x in (np.log10(ages), ebv)]
        self._priors = [np.diff(edges) if edges.size > 2 else np.ones(1) for edges in self._edges]
        self._log_remaining = np.log10(np.nan_to_num(remaining, nan=1.0))
        corners = np.mgrid[0 : ages.size : _TILE[0], 0 : ebv.size : _TILE[1]].reshape(2, -1, 1)
        age, reddening = corners + np.indices(_TILE).reshape(2, 1, -1)
        real = (age < ages.size) & (reddening < ebv.size)  # the last tiles overhang the table
        self._cells = np.stack([np.where(real, age, -1), reddening], axis=-1).astype(np.int32)
        tiles = table[np.minimum(age, ages.size - 1), np.minimum(reddening, ebv.size - 1)]
        tiles = np.ascontiguousarray(tiles.transpose(0, 2, 1), dtype=np.float32)  # [tile, band, cell]
        self._levels = tiles.mean(axis=1)
        self._colours = tiles - self._levels[:, None]
        centres = self._colours.mean(axis=2, keepdims=True)
        self._radii = np.sqrt(np.square(self._colours - centres).sum(axis=1).max(axis=1)) + np.float32(1e-5)
        self._centres = np.ascontiguousarray(centres.T)

    def run(self, data: Measurements, draws: int = 0, rng: np.random.Generator | None = None) -> Posteriors:
        """Fit every row. With `draws` and `rng`, sample each posterior too."""
        count = len(data.weights)
        cells, best, percentiles = (
            np.empty((count, 2), np.int64),
            np.empty((count, 3)),
            np.empty((count, 4, 3)),
        )
        ages = np.empty((count, draws), np.int64)
        masses = np.empty((count, 0)) if rng is None else rng.random((count, draws))  # quantiles, at first
        significances = np.unique(np.r_[0, data.significances[data.significances > 0]])
        kinds = np.searchsorted(significances, data.significances)
        model = self._colours, self._levels, self._cells, self._centres, self._radii
        axes = *self._edges, *self._priors, self._log_remaining
        costs = _limit_costs(significances)
        chunks = [slice(start, start + _CHUNK) for start in range(0, count, _CHUNK)]
        for rows in track(chunks, "Fitting clusters") if len(chunks) > 1 else chunks:
            inputs = (np.ascontiguousarray(part[rows]) for part in (data.magnitudes, data.weights, kinds))
            outputs = (part[rows] for part in (cells, best, percentiles, ages, masses))
            fit_rows(*model, *axes, costs, *inputs, *outputs)
        if rng is not None:
            masses += (
                0.4 * rng.standard_normal(masses.shape) / np.sqrt(data.weights.sum(axis=1, keepdims=True))
            )
        return Posteriors(cells, best[:, 0], best[:, 1:], percentiles, ages, masses)


def _limit_costs(significances: Array) -> Array:
    """[significance, magnitudes brighter than the limit, (χ², its slope, its curvature)].

    A limit L of n standard deviations adds −2 ln Φ(n (1 − f/L)) for a model flux f (Sawicki 2012).
    """
    excess = np.arange(LIMIT_START, LIMIT_STOP + 2 * LIMIT_STEP, LIMIT_STEP)
    cost = -2 * log_ndtr(-significances[:, None] * np.expm1(TAU_PER_MAG * excess))
    slope = np.gradient(cost, LIMIT_STEP, axis=1)
    return np.stack([cost, slope, np.gradient(slope, LIMIT_STEP, axis=1)], axis=-1)
