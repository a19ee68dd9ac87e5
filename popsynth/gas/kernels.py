"""The emission-line model, and its χ² with the fluxes and baselines solved exactly.

Kinematics are rows of (velocity, σ) per component, in km/s. A "stroke" is one Gaussian of one line in one
window: a line has one for each Gaussian that makes up the LSF. `design.Design` describes the arrays.
"""

import math

import numpy as np

from popsynth.core.jit import kernel
from popsynth.core.units import C_KMS, Array

_REACH = 5.2  # standard deviations at which a Gaussian is cut


@kernel
def fill_profiles(kinematics: Array, pixels: Array, spans: np.ndarray, strokes: Array, out: Array) -> None:
    """Add each unit-flux profile to `out` [problem, (value, ∂velocity, ∂σ), flux × component, pixel]."""
    components = kinematics.shape[1] // 2
    low, high = pixels[0], pixels[1]
    for m in range(kinematics.shape[0]):
        for s in range(strokes.shape[0]):
            rest, share, blur = strokes[s, 0], strokes[s, 1], strokes[s, 2]
            for k in range(components):
                centre = rest * (1 + kinematics[m, 2 * k] / C_KMS)
                own = centre * kinematics[m, 2 * k + 1] / C_KMS
                sigma = math.sqrt(own * own + blur * blur)
                by_velocity, by_sigma = rest / (C_KMS * sigma), own * centre / (C_KMS * sigma * sigma)
                column, i, end = spans[s, 0] * components + k, spans[s, 1], spans[s, 2]
                while i < end and high[i] < centre - _REACH * sigma:
                    i += 1
                edge, t, area, height = -1.0, 0.0, 0.0, 0.0
                while i < end and low[i] < centre + _REACH * sigma:
                    if abs(low[i] - edge) > 1e-12 * edge:
                        t = (low[i] - centre) / sigma
                        area, height = _normal(t)
                    edge = high[i]
                    next_t = (edge - centre) / sigma
                    next_area, next_height = _normal(next_t)
                    scale = share / (edge - low[i])
                    out[m, 0, column, i] += scale * (next_area - area)
                    out[m, 1, column, i] += scale * by_velocity * (height - next_height)
                    out[m, 2, column, i] += scale * by_sigma * (t * height - next_t * next_height)
                    t, area, height = next_t, next_area, next_height
                    i += 1


@kernel
def _normal(t: float) -> tuple[float, float]:
    """The normal distribution, to 7.5e-8 (Abramowitz & Stegun 26.2.17), and its density."""
    height = 0.3989422804014327 * math.exp(-0.5 * t * t)
    x = 1 / (1 + 0.2316419 * abs(t))
    tail = (
        height
        * x
        * (0.31938153 + x * (-0.356563782 + x * (1.781477937 + x * (1.330274429 * x - 1.821255978))))
    )
    return (tail if t < 0 else 1 - tail), height


@kernel
def project(
    kinematics: Array,
    rows: np.ndarray,
    flux: Array,
    weight: Array,
    pixels: Array,
    spans: np.ndarray,
    strokes: Array,
    windows: np.ndarray,
    blocks: np.ndarray,
    gradient: Array,
    curvature: Array,
    amplitudes: Array,
    residuals: Array,
) -> None:
    """Solve the non-negative fluxes and the baselines of spectrum `rows[m]` at `kinematics[m]`.

    It adds the normal equations of the kinematics alone (variable projection, in Kaufman's 1975 form) to
    `gradient` and `curvature`. `residuals` are data minus model, times the weight.
    """
    n, size = kinematics.shape[1], flux.shape[1]
    components, columns = n // 2, amplitudes.shape[1]
    most = columns + 2 * windows.size
    profiles = np.zeros((1, 3, columns, size))
    basis, slopes = np.empty((most + 1, size)), np.empty((n, size))
    gram, cross = np.empty((most + 1, most + 1)), np.empty((n, most))
    active, floor = np.empty(most, np.int64), np.empty(most)
    for m in range(kinematics.shape[0]):
        data, w = flux[rows[m]], weight[rows[m]]
        fill_profiles(kinematics[m : m + 1], pixels, spans, strokes, profiles)
        for b in range(blocks.shape[0] - 1):
            first, count = windows[blocks[b, 0]], windows[blocks[b + 1, 0]] - windows[blocks[b, 0]]
            offset, lines = blocks[b, 1] * components, (blocks[b + 1, 1] - blocks[b, 1]) * components
            total = lines + 2 * (blocks[b + 1, 0] - blocks[b, 0])
            weights = w[first : first + count]
            for j in range(lines):
                _weigh(basis[j], profiles[0, 0, offset + j, first:], weights)
            for j in range(lines, total, 2):
                window = blocks[b, 0] + (j - lines) // 2
                for i in range(count):
                    inside = windows[window] <= first + i < windows[window + 1]
                    basis[j, i] = weights[i] if inside else 0.0
                _weigh(basis[j + 1], pixels[2, first:], basis[j, :count])
            _weigh(basis[total], data[first:], weights)
            for j in range(total + 1):
                for k in range(j + 1):
                    gram[j, k] = gram[k, j] = _dot(basis[j], basis[k], count)
            _solve(gram, lines, total, active, floor)

            left = residuals[m, first:]
            for i in range(count):
                left[i] = basis[total, i]
            for a in range(n):
                for i in range(count):
                    slopes[a, i] = 0.0
            for j in range(total):
                value = gram[j, total] if active[j] else 0.0
                _add(left, basis[j], -value, count)
                if j < lines:
                    amplitudes[m, offset + j] = value
                    for part in range(3):
                        source = profiles[0, part, offset + j, first:]
                        if part:
                            _add(slopes[2 * (j % components) + part - 1], source, value, count)
                        for i in range(count):
                            source[i] = 0.0
            for a in range(n):
                _weigh(slopes[a], slopes[a], weights)
                gradient[m, a] -= _dot(slopes[a], left, count)
                for j in range(total):
                    cross[a, j] = _dot(slopes[a], basis[j], count) if active[j] else 0.0
                for c in range(a + 1):
                    value = _dot(slopes[a], slopes[c], count)
                    for j in range(total):
                        for k in range(total):
                            value += cross[a, j] * gram[j, k] * cross[c, k]
                    curvature[m, a, c] += value
                    curvature[m, c, a] = curvature[m, a, c]


@kernel
def _solve(gram: Array, bounded: int, total: int, active: np.ndarray, floor: Array) -> None:
    """Least squares with the first `bounded` unknowns non-negative, by sweeping the bordered Gram matrix.

    It pivots on the last unknown that is out of place (Murty's rule, which cannot cycle). Among the active
    unknowns `gram` ends as minus the inverse, with the solution in its last column.
    """
    for j in range(total):
        active[j], floor[j] = 0, 1e-10 * gram[j, j]
    for _ in range(10 * total):
        j = total - 1
        while j >= 0:
            if active[j]:
                if j < bounded and gram[j, total] < 0:
                    break
            elif gram[j, j] > floor[j] and (j >= bounded or gram[j, total] > 0):
                break
            j -= 1
        if j < 0:
            return
        inverse = 1 / gram[j, j]
        for a in range(total + 1):
            if a != j:
                factor = gram[a, j] * inverse
                for c in range(total + 1):
                    gram[a, c] -= factor * gram[j, c]
                gram[a, j] = -factor if active[j] else factor
        for a in range(total + 1):
            gram[j, a] = gram[a, j]
        gram[j, j], active[j] = -inverse, 1 - active[j]


@kernel
def _dot(a: Array, b: Array, count: int) -> float:
    total = 0.0
    for i in range(count):
        total += a[i] * b[i]
    return total


@kernel
def _add(out: Array, source: Array, factor: float, count: int) -> None:
    for i in range(count):
        out[i] += factor * source[i]


@kernel
def _weigh(out: Array, source: Array, weights: Array) -> None:
    for i in range(weights.size):
        out[i] = source[i] * weights[i]
