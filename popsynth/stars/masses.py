"""Masses enter linearly, so each candidate's are solved exactly and projected out (Kaufman 1975)."""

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
def solve_masses(
    gram: Array,
    projection: Array,
    squares: Array,
    scales: Array,
    is_limit: np.ndarray,
    slots: np.ndarray,
    mass_slots: np.ndarray,
    bounds: Array,
    cost: Array,
    gradient: Array,
    curvature: Array,
    masses: Array,
) -> None:
    """From the output of `fill_grams` with derivatives, to χ² and its normal equations at the best masses.

    An upper limit counts as a measurement while the model lies above it, and is otherwise left out.
    """
    count, n, size = slots.shape[0], masses.shape[1], gradient.shape[1]
    normal, work, free = np.empty((n, n + 1)), np.empty((n, n + 1)), np.empty(n, np.bool_)
    full, pull = np.empty((n + size, n + size)), np.empty(n + size)
    counted = np.empty(is_limit.size, np.bool_)
    target, factor = np.empty(4 * count, np.int64), np.empty(4 * count)
    for i in range(4 * count):
        target[i] = n + slots[i >> 2, (i & 3) - 1] if i & 3 else mass_slots[i >> 2]
    for row in range(cost.size):
        mass = masses[row]
        for s in range(counted.size):
            counted[s] = not is_limit[s]
        for _ in range(8):
            normal.fill(0.0)
            for s in range(counted.size):
                a = (scales[row, s] if s < scales.shape[1] else 1.0) * counted[s]
                for p in range(count):
                    normal[mass_slots[p], n] += a * projection[row, s, 4 * p]
                    for q in range(count):
                        normal[mass_slots[p], mass_slots[q]] += a * a * gram[row, s, 4 * p, 4 * q]
            _bounded_least_squares(normal, bounds[row], mass, free, work)
            settled = True
            for s in range(counted.size):
                if is_limit[s]:
                    excess = -squares[row, s]
                    for p in range(count):
                        excess += mass[mass_slots[p]] * projection[row, s, 4 * p]
                    settled &= counted[s] == (excess > 0)
                    counted[s] = excess > 0
            if settled:
                break

        full.fill(0.0)
        pull.fill(0.0)
        cost[row] = 0.0
        for s in range(counted.size):
            if not counted[s]:
                continue
            a, own = 1.0, -1
            if s < scales.shape[1]:
                a, own = scales[row, s], n + size - scales.shape[1] + s
            for i in range(4 * count):
                factor[i] = a * mass[mass_slots[i >> 2]] if i & 3 else a
            model_model = model_data = 0.0
            for i in range(4 * count):
                with_model = 0.0
                for p in range(count):
                    with_model += a * mass[mass_slots[p]] * gram[row, s, i, 4 * p]
                pull[target[i]] += factor[i] * (with_model - projection[row, s, i])
                for j in range(4 * count):
                    full[target[i], target[j]] += factor[i] * factor[j] * gram[row, s, i, j]
                if own >= 0:
                    full[own, target[i]] += factor[i] * with_model
                    full[target[i], own] += factor[i] * with_model
                if not i & 3:
                    model_model += a * mass[target[i]] * with_model
                    model_data += a * mass[target[i]] * projection[row, s, i]
            cost[row] += squares[row, s] - 2 * model_data + model_model
            if own >= 0:
                full[own, own] += model_model
                pull[own] += model_model - model_data
        for i in range(n):
            if free[i]:
                for j in range(i + 1, n + size):
                    ratio = full[j, i] / full[i, i]
                    for k in range(i + 1, n + size):
                        full[j, k] -= ratio * full[i, k]
        for i in range(size):
            gradient[row, i] = pull[n + i]
            for j in range(size):
                curvature[row, i, j] = full[n + i, n + j]
