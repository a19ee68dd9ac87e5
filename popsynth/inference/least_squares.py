"""Bounded Levenberg–Marquardt for many problems, or many starts, at once."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from popsynth.core.jit import kernel
from popsynth.core.units import Array

# (points [m, n], which problem each belongs to [m]) -> (cost [m], gradient [m, n], curvature [m, n, n]).
# For cost = Σr² these are Jᵀr and JᵀJ: half the gradient, and half the Gauss–Newton Hessian.
NormalEquations = Callable[[Array, np.ndarray], tuple[Array, Array, Array]]

_FIRST_DAMPING = 1e-3
_MAX_DAMPING = 1e7


@dataclass(frozen=True)
class Minima:
    """One row per problem. The inverse of `curvature` is the covariance, where the cost is a χ²."""

    x: Array
    cost: Array
    curvature: Array
    converged: np.ndarray


def minimise(
    equations: NormalEquations,
    starts: ArrayLike,
    lower: ArrayLike,
    upper: ArrayLike,
    *,
    tolerance: float = 1e-4,
    max_steps: int = 100,
) -> Minima:
    """Descend from each row of `starts` until a step gains, or can gain, less than `tolerance` in cost.

    Bounds are per parameter or per problem and parameter; equal bounds fix it. Damping follows
    Marquardt 1963, so parameters may have any scale. A cost that is NaN counts as a failed step.
    """
    x = np.array(np.clip(np.atleast_2d(np.asarray(starts, dtype=float)), lower, upper), order="C")
    low, high = np.full(x.shape, lower, dtype=float), np.full(x.shape, upper, dtype=float)
    active = np.arange(len(x))
    cost, gradient, curvature = (np.array(part, dtype=float, order="C") for part in equations(x, active))
    damping = np.full(len(x), _FIRST_DAMPING)
    for _ in range(max_steps):
        trial, promised = np.empty((active.size, x.shape[1])), np.empty(active.size)
        _propose(active, x, gradient, curvature, damping, low, high, trial, promised)
        going = (np.abs(promised) > tolerance / 10) & (damping[active] < _MAX_DAMPING)
        active, trial = active[going], trial[going]
        if not active.size:
            break
        new_cost, new_gradient, new_curvature = equations(trial, active)
        gain = cost[active] - new_cost
        better = gain > 0
        settled = better & (gain < tolerance) & (damping[active] <= _FIRST_DAMPING)
        moved = active[better]
        x[moved], cost[moved] = trial[better], new_cost[better]
        gradient[moved], curvature[moved] = new_gradient[better], new_curvature[better]
        damping[active] = np.maximum(damping[active] * np.where(better, 0.2, 10.0), 1e-9)
        active = active[~settled]
    converged = np.isfinite(cost)
    converged[active] = False
    return Minima(x, cost, curvature, converged)


def normal_equations(residuals: Array, jacobian: Array) -> tuple[Array, Array, Array]:
    """What `minimise` needs, from residuals [m, pixels] and their derivatives [m, n, pixels]."""
    gradient = np.einsum("mnp,mp->mn", jacobian, residuals)
    return np.einsum("mp,mp->m", residuals, residuals), gradient, jacobian @ jacobian.transpose(0, 2, 1)


@kernel
def _propose(
    active: np.ndarray,
    x: Array,
    gradient: Array,
    curvature: Array,
    damping: Array,
    low: Array,
    high: Array,
    trial: Array,
    promised: Array,
) -> None:
    """The damped step of each active problem. A parameter that would cross a bound is held on it."""
    n = x.shape[1]
    factor, step, work = np.empty((n, n)), np.empty(n), np.empty(n)
    free = np.empty(n, np.int64)
    for row in range(active.size):
        k = active[row]
        count = 0
        for i in range(n):
            step[i] = 0.0
            held = (x[k, i] <= low[k, i] and gradient[k, i] >= 0) or (
                x[k, i] >= high[k, i] and gradient[k, i] <= 0
            )
            if not held and curvature[k, i, i] > 0:
                free[count] = i
                count += 1
        while count:
            for a in range(count):  # Cholesky factor and forward substitution, a row at a time
                i = free[a]
                total = -gradient[k, i]
                for j in range(n):
                    total -= curvature[k, i, j] * step[j]
                pivot = curvature[k, i, i] * (1 + damping[k])
                for b in range(a):
                    entry = curvature[k, i, free[b]]
                    for c in range(b):
                        entry -= factor[a, c] * factor[b, c]
                    factor[a, b] = entry / factor[b, b]
                    pivot -= factor[a, b] ** 2
                    total -= factor[a, b] * work[b]
                factor[a, a] = math.sqrt(max(pivot, curvature[k, i, i] * damping[k]))
                work[a] = total / factor[a, a]
            first, reach = -1, 1.0
            for a in range(count - 1, -1, -1):
                for b in range(a + 1, count):
                    work[a] -= factor[b, a] * work[b]
                work[a] /= factor[a, a]
                room = (high[k, free[a]] if work[a] > 0 else low[k, free[a]]) - x[k, free[a]]
                if abs(room) < reach * abs(work[a]):
                    first, reach = a, room / work[a]
            if first < 0:
                for a in range(count):
                    step[free[a]] = work[a]
                break
            i = free[first]
            step[i] = (high[k, i] if work[first] > 0 else low[k, i]) - x[k, i]
            count -= 1
            free[first] = free[count]
        promised[row] = 0.0
        for i in range(n):
            trial[row, i] = min(max(x[k, i] + step[i] * (1 + 1e-14), low[k, i]), high[k, i])
            promised[row] -= 2 * gradient[k, i] * step[i]
            for j in range(n):
                promised[row] -= step[i] * curvature[k, i, j] * step[j]
