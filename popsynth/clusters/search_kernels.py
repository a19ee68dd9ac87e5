"""The compiled loops of `search`."""

import math

import numpy as np
from scipy.special import ndtr

from popsynth.core.jit import kernel
from popsynth.core.units import Array

# The axis of the table of upper limits' costs: magnitudes by which the model is brighter than the limit.
LIMIT_START, LIMIT_STOP, LIMIT_STEP = -5.0, 5.0, 0.01
_CUT = 15.0  # Δχ² beyond which a cell counts for nothing
_START_WITHIN = 100.0  # χ² of the tiles' centres that are weighed against the limits, to pick the first
_LIKELIHOOD_STEP = _CUT / 1500
_LIKELIHOODS = np.r_[np.exp(-0.5 * _LIKELIHOOD_STEP * np.arange(1500)), 0.0]  # against Δχ²
_SECOND_MODE = 4.0  # the most that a second minimum lies above the first, in χ²
_BARRIER = 2.0  # the least that χ² rises above it in between
_MODE_SEPARATION = 0.3  # dex of age
_LEVELS = np.array([0.16, 0.5, 0.84])
_MAX_BINS = 2048
# A mass's error spans two bins of its histogram, less the variance that binning and interpolation add.
_REACH = 7
_SMOOTH_STEP = ndtr(np.arange(_REACH, -_REACH - 1, -1) / math.sqrt(4 - 1 / 6 - 1 / 6))


@kernel
def _misfit(
    colours: np.ndarray, tile: int, data: np.ndarray, weights: np.ndarray, total: float, out: np.ndarray
) -> None:
    """Each cell's mean colour in out[0], and the χ² of the detections in out[1]. `data` has mean zero."""
    size = colours.shape[2]
    for i in range(size):
        out[0, i] = out[1, i] = 0
    for b in range(data.size):
        share = weights[b] / np.float32(total)
        for i in range(size):
            out[0, i] += share * colours[tile, b, i]
    for b in range(data.size):
        weight, colour = weights[b], data[b]
        for i in range(size):
            residual = colour - colours[tile, b, i] + out[0, i]
            out[1, i] += weight * residual * residual


@kernel
def _add_limits(
    colours: np.ndarray,
    tile: int,
    data: np.ndarray,
    kinds: np.ndarray,
    costs: Array,
    total: float,
    worst: float,
    out: np.ndarray,
) -> None:
    """Add the upper limits' χ² to `_misfit`'s, where that is under `worst`, and make those models fainter.

    Newton's method finds by how much, starting from the last cell's answer.
    """
    shift = 0.0
    for i in range(colours.shape[2]):
        if out[1, i] > worst:
            continue
        cost = 0.0
        for _ in range(40):
            cost, slope, curvature = out[1, i] + total * shift * shift, 2 * total * shift, 2 * total
            for b in range(data.size):
                if kinds[b]:
                    excess = max(data[b] - colours[tile, b, i] + out[0, i] - shift - LIMIT_START, 0.0)
                    node = np.uint32(min(excess, LIMIT_STOP - LIMIT_START) * (1 / LIMIT_STEP))
                    rest, kind = excess - node * LIMIT_STEP, np.uint32(kinds[b])
                    rise, bend = costs[kind, node, 1], costs[kind, node, 2]
                    cost += costs[kind, node, 0] + rest * (rise + 0.5 * rest * bend)
                    slope -= rise + rest * bend
                    curvature += bend
            step = slope / curvature
            hopeless = cost - slope * slope / (4 * total) > worst  # the curvature is never below 2 × total
            shift, cost = shift - step, cost - 0.5 * slope * step
            if hopeless or slope * step < 0.4:
                break
        out[0, i] -= shift
        out[1, i] = cost


@kernel
def _axis_percentiles(weights: Array, edges: Array, total: float, out: Array) -> None:
    level, below = 0, 0.0
    for i in range(weights.size):
        while level < 3 and below + weights[i] >= _LEVELS[level] * total:
            out[level] = edges[i] + (edges[i + 1] - edges[i]) * (_LEVELS[level] * total - below) / weights[i]
            level += 1
        below += weights[i]


@kernel
def _mixture_percentiles(bins: Array, size: int, start: float, step: float, out: Array) -> None:
    """Percentiles of a histogram smoothed by a Gaussian. `start` is the first bin's centre."""
    total = 0.0
    for j in range(size):
        total += bins[j]
    j, below = 0, 0.0  # `below` sums the bins before j
    for level in range(3):
        wanted = _LEVELS[level] * total
        while below + bins[j] < wanted:  # smoothing moves a percentile little, so start from the rough one
            below += bins[j]
            j += 1
        at, passed, previous = j, 0.0, math.nan
        for k in range(j - _REACH, j):
            passed -= bins[k]
        while True:
            value = below + passed
            for k in range(2 * _REACH + 1):
                value += bins[at - _REACH + k] * _SMOOTH_STEP[k]
            if (value < wanted and previous >= wanted) or (value >= wanted and previous < wanted):
                break
            previous = value
            if value < wanted:
                passed, at = passed + bins[at - _REACH], at + 1
            else:
                passed, at = passed - bins[at - _REACH - 1], at - 1
        out[level] = start + step * (at + (wanted - value) / abs(value - previous))


@kernel
def _second_age(profile: Array, edges: Array, best: int) -> int:
    """The age of the lowest minimum of χ² that is apart from the best one, or −1."""
    found, lowest = -1, profile[best] + _SECOND_MODE
    for direction in (-1, 1):
        a, barrier = best, 0.0
        while 0 <= a < profile.size:
            barrier = max(barrier, profile[a])
            if profile[a] < lowest and barrier >= profile[a] + _BARRIER:
                apart = abs(edges[a] + edges[a + 1] - edges[best] - edges[best + 1]) / 2
                if apart >= _MODE_SEPARATION:
                    found, lowest = a, profile[a]
            a += direction
    return found


@kernel
def fit_rows(
    colours: np.ndarray,
    levels: np.ndarray,
    tile_cells: np.ndarray,
    centres: np.ndarray,
    radii: np.ndarray,
    age_edges: Array,
    ebv_edges: Array,
    age_prior: Array,
    ebv_prior: Array,
    log_remaining: Array,
    limit_costs: Array,
    magnitudes: Array,
    all_weights: Array,
    limit_kinds: np.ndarray,
    cells: np.ndarray,
    best: Array,
    percentiles: Array,
    drawn_ages: np.ndarray,
    drawn_mass: Array,
) -> None:
    """Fill the last five arrays. `drawn_mass` comes in holding the quantiles to draw at."""
    n_tiles, n_bands, tile_size = colours.shape
    n_ages, n_ebv, size = age_prior.size, ebv_prior.size, n_tiles * tile_size
    coarse, fine = np.empty((2, n_tiles), np.float32), np.empty((2, tile_size), np.float32)
    data, weights = np.empty(n_bands, np.float32), np.empty(n_bands, np.float32)
    bounds = np.empty(n_tiles, np.float32)
    age_of, ebv_of, lowest = np.empty(size, np.uint32), np.empty(size, np.uint32), np.empty(n_ages, np.int64)
    chi2, formed, chance = np.empty(size), np.empty(size), np.empty(size)
    profile, by_age, by_ebv = np.empty(n_ages), np.empty(n_ages), np.empty(n_ebv)
    bins = np.empty((2, _MAX_BINS + 4 * _REACH + 8))
    most_lost = 0.0
    for a in range(n_ages):
        most_lost = min(most_lost, log_remaining[a])

    for row in range(magnitudes.shape[0]):
        total, level, heaviest, kinds, limited = 0.0, 0.0, 0.0, limit_kinds[row], False
        for b in range(n_bands):
            weights[b] = all_weights[row, b]
            total, level, heaviest = (
                total + weights[b],
                level + weights[b] * magnitudes[row, b],
                max(heaviest, weights[b]),
            )
            limited |= kinds[b] > 0
        level /= total
        for b in range(n_bands):
            data[b] = magnitudes[row, b] - level

        _misfit(centres, np.int64(0), data, weights, total, coarse)
        scale = np.float32(math.sqrt(heaviest))
        for tile in range(n_tiles):
            bounds[tile] = np.sqrt(coarse[1, tile]) - scale * radii[tile]
        if limited:
            _add_limits(centres, np.int64(0), data, kinds, limit_costs, total, _START_WITHIN, coarse)
        first, nearest = 0, coarse[1, 0]  # start from the likeliest tile, so that the reach shrinks at once
        for tile in range(n_tiles):
            if coarse[1, tile] < nearest:
                first, nearest = tile, coarse[1, tile]

        least, reach, count, winner, low, high = 1e300, 1e150, 0, 0, 1e300, -1e300
        for turn in range(n_tiles):
            tile = first + turn if first + turn < n_tiles else first + turn - n_tiles
            if bounds[tile] > reach:
                continue
            _misfit(colours, tile, data, weights, total, fine)
            if limited:
                _add_limits(colours, tile, data, kinds, limit_costs, total, least + _CUT, fine)
            for i in range(tile_size):
                cost = np.float64(fine[1, i])
                if cost > least + _CUT or tile_cells[tile, i, 0] < 0:
                    continue
                log_mass = -0.4 * (level - levels[tile, i] - fine[0, i])
                age_of[count], ebv_of[count] = tile_cells[tile, i, 0], tile_cells[tile, i, 1]
                chi2[count], formed[count], low, high = (
                    cost,
                    log_mass,
                    min(low, log_mass),
                    max(high, log_mass),
                )
                if cost < least:
                    least, reach, winner = cost, math.sqrt(max(cost, 0.0) + _CUT), count
                count += 1

        step = max(0.2 / math.sqrt(total), (high - low - most_lost) / _MAX_BINS)
        start = low + most_lost - (2 * _REACH + 1) * step
        n_bins, per_step = int((high - start) / step) + 2 * _REACH + 3, 1 / step
        for j in range(n_bins):
            bins[0, j] = bins[1, j] = 0.0
        for a in range(n_ages):
            profile[a], by_age[a] = least + _CUT, 0.0
        for e in range(n_ebv):
            by_ebv[e] = 0.0
        evidence = 0.0
        for i in range(count):
            age, redness = age_of[i], ebv_of[i]
            node = np.uint32(min(chi2[i] - least, _CUT) * (1 / _LIKELIHOOD_STEP) + 0.5)
            weight = age_prior[age] * ebv_prior[redness] * _LIKELIHOODS[node]
            evidence += weight
            chance[i] = evidence
            by_age[age] += weight
            by_ebv[redness] += weight
            for kind in range(2):  # formed and current mass
                position = (formed[i] + kind * log_remaining[age] - start) * per_step
                lower = np.uint32(position)
                upper_share = weight * (position - lower)
                bins[kind, lower] += weight - upper_share
                bins[kind, lower + np.uint32(1)] += upper_share
            if chi2[i] < profile[age]:
                profile[age], lowest[age] = chi2[i], i
        _axis_percentiles(by_age, age_edges, evidence, percentiles[row, 0])
        _axis_percentiles(by_ebv, ebv_edges, evidence, percentiles[row, 1])
        for kind in range(2):
            _mixture_percentiles(bins[kind], n_bins, start, step, percentiles[row, 2 + kind])

        cells[row, 0], cells[row, 1] = age_of[winner] * n_ebv + ebv_of[winner], -1
        best[row, 0], best[row, 1], best[row, 2] = least, formed[winner], math.nan
        a = _second_age(profile, age_edges, np.int64(age_of[winner]))
        if a >= 0:
            cells[row, 1], best[row, 2] = a * n_ebv + ebv_of[lowest[a]], formed[lowest[a]]

        for draw in range(drawn_ages.shape[1]):
            wanted, left, right = drawn_mass[row, draw] * evidence, -1, count - 1
            while right - left > 1:
                middle = (left + right) // 2
                left, right = (middle, right) if chance[middle] <= wanted else (left, middle)
            drawn_ages[row, draw], drawn_mass[row, draw] = age_of[right], formed[right]
