"""The posterior of each cluster over a table of ages and reddenings, with the mass integrated out.

A cluster's magnitudes are the table's plus an offset, −2.5 log₁₀ mass, whose best value is a weighted mean.
Cells are searched in blocks along the reddening axis. By the triangle inequality, no cell of a block has a
√χ² below that of its centre by more than the block's radius, so most blocks are skipped and none wrongly.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from popsynth.core.jit import kernel
from popsynth.core.progress import track
from popsynth.core.units import Array

_BLOCK = 7
_CUT = 16.0  # Δχ² beyond which a cell counts for nothing
_SECOND_MODE = 4.0  # the most that a second minimum lies above the first, in χ²
_BARRIER = 2.0  # the least that χ² rises above it in between
_MODE_SEPARATION = 0.3  # dex of age
_MAX_BINS = 2048
_CHUNK = 20_000
_LEVELS = np.array([0.16, 0.5, 0.84])
# An offset's error spans two bins of its histogram, less the variance that binning and interpolation add.
_REACH = 7
_SMOOTH_STEP = ndtr(np.arange(-_REACH, _REACH + 1) / math.sqrt(4 - 1 / 6 - 1 / 6))
_TAU = 0.4 * math.log(10)


@dataclass(frozen=True)
class Measurements:
    """Arrays [cluster, band]. A band is a detection (weight > 0), a limit (significance > 0) or neither."""

    magnitudes: Array  # the measurement or the limit
    weights: Array  # 1 / error²
    significances: Array  # of the limits, in standard deviations of the flux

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
        self._table = np.array(table, dtype=float, order="C")
        self._edges = [np.r_[x[0], (x[1:] + x[:-1]) / 2, x[-1]] for x in (np.log10(ages), ebv)]
        self._priors = [np.diff(edges) if edges.size > 2 else np.ones(1) for edges in self._edges]
        self._log_remaining = np.log10(np.nan_to_num(remaining, nan=1.0))
        starts = np.arange(0, ebv.size, _BLOCK)
        members = np.minimum(starts[:, None] + np.arange(_BLOCK), ebv.size - 1)
        colours = (self._table - self._table.mean(axis=2, keepdims=True))[:, members]
        centres = colours[:, :, _BLOCK // 2]
        self._radii = (
            np.linalg.norm(colours - centres[:, :, None], axis=3).max(axis=2).ravel().astype(np.float32)
        )
        self._centres = np.array(centres.reshape(-1, table.shape[2]).T, dtype=np.float32, order="C")

    def run(self, data: Measurements, draws: int = 0, rng: np.random.Generator | None = None) -> Posteriors:
        """Fit every row. With `draws`, sample each posterior too."""
        count = len(data.weights)
        cells, best = np.empty((count, 2), np.int64), np.empty((count, 3))
        percentiles = np.empty((count, 4, 3))
        ages, masses = np.empty((count, draws), np.int64), np.empty((count, draws))
        if rng is not None:
            masses = rng.random((count, draws))  # the kernel turns these quantiles into masses
        chunks = [slice(start, start + _CHUNK) for start in range(0, count, _CHUNK)]
        for rows in track(chunks, "Fitting clusters") if len(chunks) > 1 else chunks:
            inputs = (np.ascontiguousarray(part, dtype=float) for part in vars(data[rows]).values())
            model = self._table, self._centres, self._radii, *self._edges, *self._priors, self._log_remaining
            _fit_rows(*model, *inputs, cells[rows], best[rows], percentiles[rows], ages[rows], masses[rows])
        if rng is not None:
            masses += (
                0.4 * rng.standard_normal(masses.shape) / np.sqrt(data.weights.sum(axis=1, keepdims=True))
            )
        return Posteriors(cells, best[:, 0], best[:, 1:], percentiles, ages, masses)


@kernel
def _bound_blocks(
    centres: np.ndarray, radii: np.ndarray, mags: Array, weights: Array, mean: np.ndarray, bound: np.ndarray
) -> None:
    """A lower bound on √χ² in each block, from the detections."""
    total, level, heaviest = 0.0, 0.0, 0.0
    for b in range(mags.size):
        total += weights[b]
        level += weights[b] * mags[b]
        heaviest = max(heaviest, weights[b])
    for i in range(radii.size):
        mean[i] = bound[i] = 0
    for b in range(mags.size):
        share = np.float32(weights[b] / total)
        for i in range(radii.size):
            mean[i] += share * centres[b, i]
    for b in range(mags.size):
        weight, colour = np.float32(weights[b]), np.float32(mags[b] - level / total)
        for i in range(radii.size):
            residual = colour - centres[b, i] + mean[i]
            bound[i] += weight * residual * residual
    scale = np.float32(math.sqrt(heaviest))
    for i in range(radii.size):
        bound[i] = np.sqrt(bound[i]) - scale * (radii[i] + np.float32(1e-5))


@kernel
def _with_limits(model: Array, mags: Array, sigmas: Array, total: float, start: float) -> tuple[float, float]:
    """The χ² that upper limits add, and the offset that makes it least, by Newton's method.

    A limit L of n standard deviations adds −2 ln Φ(n (1 − f/L)) for a model flux f (Sawicki 2012).
    """
    offset, cost = start, 0.0
    for _ in range(60):
        cost, slope, curvature = total * (offset - start) ** 2, 2 * total * (offset - start), 2 * total
        for b in range(mags.size):
            if sigmas[b] > 0:
                flux = sigmas[b] * math.exp(min(_TAU * (mags[b] - model[b] - offset), 20.0))
                z = sigmas[b] - flux
                if z > -20:
                    below = 0.5 * math.erfc(-z / math.sqrt(2))
                    hazard = math.exp(-0.5 * z * z) / (math.sqrt(2 * math.pi) * below)
                    cost, bend = cost - 2 * math.log(below), hazard * (z + hazard)
                else:
                    hazard, bend = -z, 1.0
                    cost += z * z + math.log(2 * math.pi * z * z)
                slope -= 2 * hazard * _TAU * flux
                curvature += 2 * _TAU * _TAU * flux * (bend * flux + hazard)
        offset -= slope / curvature
        gain = 0.5 * slope * slope / curvature
        if gain < 0.05:
            return cost - gain, offset
    return cost, offset


@kernel
def _axis_percentiles(weights: Array, edges: Array, total: float, out: Array) -> None:
    level, below = 0, 0.0
    for i in range(weights.size):
        while level < 3 and below + weights[i] >= _LEVELS[level] * total:
            out[level] = edges[i] + (edges[i + 1] - edges[i]) * (_LEVELS[level] * total - below) / weights[i]
            level += 1
        below += weights[i]


@kernel
def _mixture_percentiles(
    centres: Array, weights: Array, count: int, sigma: float, bins: Array, out: Array
) -> None:
    """Percentiles of a sum of Gaussians of one width, through a histogram of their centres."""
    low, high = centres[0], centres[0]
    for i in range(count):
        low, high = min(low, centres[i]), max(high, centres[i])
    step = max(sigma / 2, (high - low) / _MAX_BINS)
    size = int((high - low) / step) + 4 * _REACH + 4
    for j in range(size):
        bins[j] = 0.0
    for i in range(count):
        position = (centres[i] - low) / step + 2 * _REACH + 1
        j = int(position)
        bins[j] += weights[i] * (j + 1 - position)
        bins[j + 1] += weights[i] * (position - j)
    for j in range(1, size):
        bins[j] += bins[j - 1]
    for level in range(3):
        wanted = _LEVELS[level] * bins[size - 1]
        left, right, at_left, at_right = _REACH + 1, size - _REACH - 1, 0.0, bins[size - 1]
        while right - left > 1:
            middle = (left + right) // 2
            value = bins[middle - _REACH - 1]
            for j in range(middle - _REACH, middle + _REACH + 1):
                value += (bins[j] - bins[j - 1]) * _SMOOTH_STEP[middle - j + _REACH]
            if value < wanted:
                left, at_left = middle, value
            else:
                right, at_right = middle, value
        out[level] = low + step * (left + (wanted - at_left) / (at_right - at_left) - 2 * _REACH - 1)


@kernel
def _second_age(profile: Array, edges: Array, best: int) -> int:
    """The age of the lowest minimum of χ² that is apart from the best one, or −1."""
    found, lowest = -1, profile[best] + _SECOND_MODE
    for direction in (-1, 1):
        a, barrier = best, 0.0
        while 0 <= a < profile.size:
            barrier = max(barrier, profile[a])
            apart = abs(edges[a] + edges[a + 1] - edges[best] - edges[best + 1]) >= 2 * _MODE_SEPARATION
            if apart and profile[a] < lowest and barrier >= profile[a] + _BARRIER:
                found, lowest = a, profile[a]
            a += direction
    return found


@kernel
def _fit_rows(
    table: Array,
    centres: np.ndarray,
    radii: np.ndarray,
    age_edges: Array,
    ebv_edges: Array,
    age_prior: Array,
    ebv_prior: Array,
    log_remaining: Array,
    magnitudes: Array,
    all_weights: Array,
    significances: Array,
    cells: np.ndarray,
    best: Array,
    percentiles: Array,
    drawn_ages: np.ndarray,
    drawn_mass: Array,
) -> None:
    n_ages, n_ebv, n_bands = table.shape
    per_age, size = radii.size // n_ages, n_ages * n_ebv
    mean, bound = np.empty(radii.size, np.float32), np.empty(radii.size, np.float32)
    age_of, ebv_of, lowest = np.empty(size, np.int64), np.empty(size, np.int64), np.empty(n_ages, np.int64)
    chi2, formed, current, mass = np.empty(size), np.empty(size), np.empty(size), np.empty(size)
    profile, by_age, by_ebv = np.empty(n_ages), np.empty(n_ages), np.empty(n_ebv)
    bins = np.empty(_MAX_BINS + 4 * _REACH + 8)

    for row in range(magnitudes.shape[0]):
        mags, weights, sigmas = magnitudes[row], all_weights[row], significances[row]
        total, limits = 0.0, 0.0
        for b in range(n_bands):
            total, limits = total + weights[b], limits + sigmas[b]
        _bound_blocks(centres, radii, mags, weights, mean, bound)
        first, nearest = 0, bound[0]
        for block in range(radii.size):
            if bound[block] < nearest:
                first, nearest = block, bound[block]

        least, reach, count, winner = 1e300, 1e150, 0, 0
        for turn in range(radii.size):  # from the likeliest block on, so that the reach shrinks at once
            block = first + turn if first + turn < radii.size else first + turn - radii.size
            if bound[block] > reach:
                continue
            a = block // per_age
            start = (block - a * per_age) * _BLOCK
            for e in range(start, min(start + _BLOCK, n_ebv)):
                linear, square = 0.0, 0.0
                for b in range(n_bands):
                    residual = mags[b] - table[a, e, b]
                    linear += weights[b] * residual
                    square += weights[b] * residual * residual
                offset = linear / total
                cost = max(square - linear * offset, 0.0)
                if limits > 0 and cost < least + _CUT:
                    added, offset = _with_limits(table[a, e], mags, sigmas, total, offset)
                    cost += added
                if cost <= least + _CUT:
                    age_of[count], ebv_of[count], chi2[count], formed[count] = a, e, cost, -0.4 * offset
                    if cost < least:
                        least, reach, winner = cost, math.sqrt(cost + _CUT), count
                    count += 1

        for a in range(n_ages):
            profile[a], by_age[a] = least + _CUT, 0.0
        for e in range(n_ebv):
            by_ebv[e] = 0.0
        evidence = 0.0
        for i in range(count):
            a, e = age_of[i], ebv_of[i]
            excess = chi2[i] - least
            mass[i] = age_prior[a] * ebv_prior[e] * math.exp(-0.5 * excess) if excess <= _CUT else 0.0
            current[i] = formed[i] + log_remaining[a]
            by_age[a] += mass[i]
            by_ebv[e] += mass[i]
            evidence += mass[i]
            if chi2[i] < profile[a]:
                profile[a], lowest[a] = chi2[i], i
        _axis_percentiles(by_age, age_edges, evidence, percentiles[row, 0])
        _axis_percentiles(by_ebv, ebv_edges, evidence, percentiles[row, 1])
        _mixture_percentiles(formed, mass, count, 0.4 / math.sqrt(total), bins, percentiles[row, 2])
        _mixture_percentiles(current, mass, count, 0.4 / math.sqrt(total), bins, percentiles[row, 3])

        cells[row, 0], cells[row, 1] = age_of[winner] * n_ebv + ebv_of[winner], -1
        best[row, 0], best[row, 1], best[row, 2] = least, formed[winner], math.nan
        a = _second_age(profile, age_edges, age_of[winner])
        if a >= 0:
            cells[row, 1], best[row, 2] = a * n_ebv + ebv_of[lowest[a]], formed[lowest[a]]

        if drawn_ages.shape[1]:
            for i in range(1, count):
                mass[i] += mass[i - 1]
            for draw in range(drawn_ages.shape[1]):
                wanted, left, right = drawn_mass[row, draw] * evidence, -1, count - 1
                while right - left > 1:
                    middle = (left + right) // 2
                    left, right = (middle, right) if mass[middle] <= wanted else (left, middle)
                drawn_ages[row, draw], drawn_mass[row, draw] = age_of[right], formed[right]
