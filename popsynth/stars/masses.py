"""Masses enter linearly, so each candidate's are solved for, or integrated over, exactly."""

import math

import numpy as np

from popsynth.core.jit import kernel
from popsynth.core.units import Array

_DEGENERATE = 1e-11  # a spectrum with less than this share of its own, beside the others, is not fitted


@kernel
def _bounded_least_squares(normal: Array, bounds: Array, mass: Array, free: np.ndarray, work: Array) -> None:
    """Stark & Parker 1995, on normal equations [n, n + 1]. Scaling a mass does not change the elimination."""
    n = mass.size
    for i in range(n):
        mass[i], free[i] = bounds[i, 0], bounds[i, 1] > bounds[i, 0]
    for _ in range(5 * n + 5):
        for i in range(n):  # the system for the step
            work[i, n] = normal[i, n]
            for j in range(n):
                work[i, j] = normal[i, j]
                work[i, n] -= normal[i, j] * mass[j]
        for i in range(n):
            free[i] = free[i] and work[i, i] > _DEGENERATE * normal[i, i]
            for j in range(n):
                if free[i] and j != i:
                    ratio = work[j, i] / work[i, i]
                    for k in range(n + 1):
                        work[j, k] -= ratio * work[i, k]
        blocked, reach = -1, 1.0
        for i in range(n):
            if free[i]:
                work[i, n] /= work[i, i]
                room = bounds[i, int(work[i, n] > 0)] - mass[i]
                if abs(room) < reach * abs(work[i, n]):
                    blocked, reach = i, room / work[i, n]
        for i in range(n):
            if free[i]:
                mass[i] += reach * work[i, n]
        if blocked >= 0:
            mass[blocked], free[blocked] = bounds[blocked, int(work[blocked, n] > 0)], False
            continue
        released, gain = -1, 1e-9
        for i in range(n):
            movable = mass[i] < bounds[i, 1] if work[i, n] > 0 else mass[i] > bounds[i, 0]
            independent = work[i, i] > _DEGENERATE * normal[i, i]
            if not free[i] and movable and independent and work[i, n] ** 2 > gain * work[i, i]:
                released, gain = i, work[i, n] ** 2 / work[i, i]
        if released < 0:
            return
        free[released] = True


@kernel
def _normal_equations(vectors: Array, data: Array, counted: Array, normal: Array) -> None:
    """[mass, mass + 1]: the vectors' products with each other and the data, in the `counted` directions."""
    n = len(vectors)
    for i in range(n):
        total = 0.0
        for d in range(data.size):
            total += counted[d] * data[d] * vectors[i, d]
        normal[i, n] = total
        for j in range(i + 1):
            total = 0.0
            for d in range(data.size):
                total += counted[d] * vectors[i, d] * vectors[j, d]
            normal[i, j] = normal[j, i] = total


@kernel
def best_masses(
    vectors: Array,
    data: Array,
    is_limit: np.ndarray,
    bounds: Array,
    peaks: Array,
    masses: Array,
    residuals: Array,
) -> None:
    """Fill `masses` [row, mass] and `residuals` [row, direction + mass]; `data` and `bounds` are per row.

    `peaks` [mass, 2] is the centre and the inverse width of a normal prior. An upper limit counts as a
    measurement while the model lies above it, and is otherwise left out.
    """
    n, size = vectors.shape[1:]
    normal, work, free = np.empty((n, n + 1)), np.empty((n, n + 1)), np.empty(n, np.bool_)
    counted, limits = np.empty(size), np.flatnonzero(is_limit)
    for row in range(len(vectors)):
        counted[:] = 1.0
        for limit in limits:
            counted[limit] = 0.0
        for _ in range(8):
            _normal_equations(vectors[row], data[row], counted, normal)
            for i in range(n):
                normal[i, i] += peaks[i, 1] ** 2
                normal[i, n] += peaks[i, 0] * peaks[i, 1] ** 2
            _bounded_least_squares(normal, bounds[row], masses[row], free, work)
            for d in range(size):
                residuals[row, d] = -data[row, d]
            for i in range(n):
                mass = masses[row, i]
                residuals[row, size + i] = (mass - peaks[i, 0]) * peaks[i, 1]
                for d in range(size):
                    residuals[row, d] += mass * vectors[row, i, d]
            settled = True
            for limit in limits:
                settled &= counted[limit] == (residuals[row, limit] > 0)
                counted[limit], residuals[row, limit] = (
                    residuals[row, limit] > 0,
                    max(residuals[row, limit], 0.0),
                )
            if settled:
                break


@kernel
def integrate_masses(
    vectors: Array,
    data: Array,
    is_limit: np.ndarray,
    light: Array,
    levels: Array,
    looseness: Array,
    noise: Array,
) -> tuple[Array, Array]:
    """ln ∫ exp(−χ²/2)·N(M; y, looseness·y) dM for each row, and a draw of the masses from that.

    A level y is the mass whose vector is `light` times as long as the data, or else it is in `levels`. Those,
    the standard normal `noise` and the masses are [mass, row]. Upper limits weigh the draw.
    """
    n, density, masses = len(light), np.empty(len(vectors)), np.empty(light.shape)
    normal, pull, level, width = np.empty((n, n + 1)), np.empty(n), np.empty(n), np.empty(n)
    counted, limits = 1.0 - is_limit, np.flatnonzero(is_limit)
    squares = np.sum(counted * data**2)
    for row in range(density.size):
        _normal_equations(vectors[row], data, counted, normal)
        for i in range(n):
            level[i] = light[i, row] * math.sqrt(squares / normal[i, i]) if light[i, row] else levels[i, row]
            width[i] = looseness[i] * level[i]
        chi2, volume = squares, 1.0
        for i in range(n):
            pull[i] = normal[i, n]
            for j in range(n):
                pull[i] -= normal[i, j] * level[j]
            chi2 -= level[i] * (pull[i] + normal[i, n])
        least = 1e-10 * chi2  # what rounding leaves of a level that is far too high
        for i in range(n):  # Cholesky, for the deviations from the levels in units of their widths
            pull[i] *= width[i]
            for j in range(i + 1):
                entry = normal[i, j] * width[i] * width[j] + (i == j)
                for k in range(j):
                    entry -= normal[i, k] * normal[j, k]
                normal[i, j] = math.sqrt(max(entry, 1.0)) if i == j else entry / normal[j, j]
                if j < i:
                    pull[i] -= normal[i, j] * pull[j]
            pull[i] /= normal[i, i]
            chi2 -= pull[i] ** 2
            volume /= normal[i, i]
        for i in range(n - 1, -1, -1):
            pull[i] += noise[i, row]
            for j in range(i + 1, n):
                pull[i] -= normal[j, i] * pull[j]
            pull[i] /= normal[i, i]
            masses[i, row] = level[i] + width[i] * pull[i]
        for limit in limits:
            excess = -data[limit]
            for i in range(n):
                excess += masses[i, row] * vectors[row, i, limit]
            chi2 += max(excess, 0.0) ** 2
        density[row] = math.log(volume) - max(chi2, least) / 2
    return density, masses
